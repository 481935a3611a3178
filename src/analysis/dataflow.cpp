#include "analysis/dataflow.hpp"

#include <algorithm>
#include <map>
#include <tuple>

namespace opcheck {
namespace {

using SizeAndEnds = std::tuple<Index, double, double>;

/// Nothing for a constant tensor, which too many others resemble, or where an end is unknown or NaN.
std::optional<SizeAndEnds> size_and_ends(const TracedTensor& tensor) {
  const auto& listed = tensor.source.statistics;
  if (!listed || !listed->min || !listed->max || !(*listed->min < *listed->max)) return std::nullopt;
  std::optional<SizeAndEnds> found;
  // A shape that is too large to count is reported when its tensor is read.
  attempt([&] { found = {element_count(listed->shape), *listed->min, *listed->max}; });
  return found;
}

}  // namespace

Dataflow::Dataflow(const std::vector<const Call*>& calls) {
  std::map<SizeAndEnds, const Call*> latest;
  for (const Call* call : calls) {
    if (!call->is_traced) continue;
    by_id_.emplace(call->id, call);
    for (const TracedTensor& input : call->traced_inputs) {
      const std::optional<SizeAndEnds> key = input.producer.empty() ? size_and_ends(input) : std::nullopt;
      if (key && latest.contains(*key)) inferred_producers_[&input] = latest[*key];
    }
    for (const TracedTensor& output : call->traced_outputs) {
      if (const std::optional<SizeAndEnds> key = size_and_ends(output)) latest[*key] = call;
    }
  }
  for (const auto& [id, call] : by_id_) holders_.insert(module_of(*call));
}

const Call* Dataflow::find(std::string_view id) const {
  const auto found = id.empty() ? by_id_.end() : by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

Dataflow::Output Dataflow::recorded_producer(const TracedTensor& input) const {
  const Call* call = find(input.producer);
  if (call == nullptr) return {};
  const std::vector<TracedTensor>& outputs = call->traced_outputs;
  const auto output =
      std::ranges::find(outputs, "output." + std::to_string(input.producer_output), &TracedTensor::name);
  return {call, output == outputs.end() ? nullptr : &*output};
}

const Call* Dataflow::producer(const TracedTensor& input) const {
  const auto inferred = inferred_producers_.find(&input);
  return inferred == inferred_producers_.end() ? find(input.producer) : inferred->second;
}

void Dataflow::add_modules_around(const Call& call, std::unordered_set<const Call*>& modules) const {
  const Call* module = module_of(call);
  while (module != nullptr && modules.insert(module).second) module = module_of(*module);
}

const Call* Dataflow::forward_call(const Call& call) const {
  constexpr std::string_view kBackward = ".backward";
  const std::size_t direction = call.id.rfind(kBackward);
  if (direction == std::string::npos || call.has_namespace()) return nullptr;
  return find(std::string(call.id).replace(direction, kBackward.size(), ".forward"));
}

}  // namespace opcheck
