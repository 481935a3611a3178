#pragma once

#include "backends/backend.hpp"

namespace opcheck {

/// A formula also has results that the call did not ask for, such as a max pool's indices.
inline std::size_t outputs_asked_for(const Replay& replay, std::size_t all) {
  const Arguments& arguments = replay.arguments;
  if (!replay.op.forward.empty()) return all;
  if (!arguments.outputs.empty()) return arguments.outputs.size();
  return replay.op.signature.find("return_indices") != nullptr && !arguments.flag("return_indices") ? 1 : all;
}

/// The dtype in which a backend is to give one of the results that a formula lists.
inline DType output_dtype(const Replay& replay, const Outputs& expected, std::size_t i) {
  const Arguments& arguments = replay.arguments;
  if (replay.op.is_graph()) return replay.op.graph_dtypes.at(i);
  if (i == 0) return arguments.dtype;
  if (i < arguments.outputs.size()) return arguments.outputs[i].dtype();
  if (!replay.op.forward.empty())
    return arguments.tensor(wanted_gradients(replay.op, arguments).at(i)).dtype();
  const std::optional<Tensor>& positions = expected[i].value.node()->tensor;
  return positions && !is_float(positions->dtype()) ? positions->dtype() : arguments.dtype;
}

}  // namespace opcheck
