#include "runner/check/repeats.hpp"

#include <fmt/core.h>

#include <cmath>

#include "dumps/graph/graph.hpp"

namespace opcheck {
namespace {

/// A tensor that is known to hold NaN or infinity is of another kind than one that does not.
std::string kind_of(const TensorSource& source) {
  if (!source.statistics) {
    const Tensor tensor = source.load();
    return fmt::format("{} {};", name(tensor.dtype()), to_string(tensor.shape()));
  }
  const Statistics& s = *source.statistics;
  return fmt::format("{} {} {} {} {};", name(s.dtype), to_string(s.shape), source.saved,
                     std::isfinite(s.min.value_or(0)), std::isfinite(s.max.value_or(0)));
}

std::string kind_of(const Call& call) {
  std::string kind =
      fmt::format("{} {} {} {};", call.op->name, call.backward, call.from_module, to_string(call.attributes));
  if (call.graph) kind += fmt::format("{:x};", graph::hash_of_steps(*call.graph->graph));
  for (const auto& [name, source] : call.inputs) kind += name + " " + kind_of(source);
  for (const TensorSource& source : call.outputs) kind += kind_of(source);
  return kind;
}

}  // namespace

void Repeats::find_in(const CallSequence& calls) {
  originals_.resize(calls.size);
  calls.for_each([&](std::size_t position, const Call& call) {
    // A call that cannot be read repeats nothing, and gets its own error when it is checked.
    std::string kind;
    if (call.obstacle || attempt([&] { kind = kind_of(call); })) return;
    originals_[position] = firsts_.find(kind);
    if (originals_[position] == nullptr) firsts_[kind] = firsts_.keep(call.id);
  });
}

}  // namespace opcheck
