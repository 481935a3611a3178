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

}  // namespace opcheck
