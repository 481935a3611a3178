#include "runner/check/repeats.hpp"

#include <fmt/core.h>

#include <cmath>
#include <unordered_map>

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
  for (const auto& [name, source] : call.inputs) kind += name + " " + kind_of(source);
  for (const TensorSource& source : call.outputs) kind += kind_of(source);
  return kind;
}

}  // namespace

std::vector<const Call*> find_repeats(const std::vector<const Call*>& calls) {
  std::unordered_map<std::string, const Call*> firsts;
  std::vector<const Call*> originals(calls.size());
  for (std::size_t i = 0; i < calls.size(); ++i) {
    // A call that cannot be read repeats nothing, and gets its own error when it is checked.
    std::string kind;
    if (calls[i]->obstacle || attempt([&] { kind = kind_of(*calls[i]); })) continue;
    const auto [first, added] = firsts.emplace(kind, calls[i]);
    if (!added) originals[i] = first->second;
  }
  return originals;
}

}  // namespace opcheck
