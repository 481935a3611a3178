#include "analysis/compare/pair_flow.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace opcheck::compare {
namespace {

struct Made {
  const Pair* pair = nullptr;
  const TensorPair* output = nullptr;
};

/// The paired outputs behind each of the device's tensors, by their producers.
class Producers {
 public:
  explicit Producers(const Comparison& comparison) : flow_(comparison.device.flow) {
    for (const Pair& pair : comparison.pairs) pairs_[pair.device] = &pair;
    for (const Call* call : comparison.device.unpaired) {
      Made widest;
      for (const TracedTensor& input : call->traced_inputs) {
        const Made made = of(input);
        if (made.pair == nullptr) continue;
        if (widest.pair == nullptr || made.output->difference.distance > widest.output->difference.distance)
          widest = made;
      }
      unpaired_[call] = widest;
    }
  }

  [[nodiscard]] Made of(const TracedTensor& tensor) const {
    const Dataflow::Output source = flow_.recorded_producer(tensor);
    if (const auto unpaired = unpaired_.find(source.call); unpaired != unpaired_.end())
      return unpaired->second;
    const auto found = pairs_.find(source.call);
    if (found == pairs_.end()) return {};
    const std::vector<TensorPair>& outputs = found->second->outputs;
    const auto output = std::ranges::find(outputs, source.tensor, &TensorPair::device);
    return output == outputs.end() ? Made() : Made{found->second, &*output};
  }

 private:
  const Dataflow& flow_;
  std::unordered_map<const Call*, const Pair*> pairs_;
  std::unordered_map<const Call*, Made> unpaired_;  ///< The input that differs most
};

std::string narrowing_clause(std::string_view what, bool in_golden, DType narrow, DType wide) {
  return fmt::format("{} is {} {}, where the {} has {}", what, name(narrow),
                     in_golden ? "in the golden run" : "on the device", in_golden ? "device" : "golden run",
                     name(wide));
}

/// Empty if the two sides are equally precise.
std::string narrowing_in(const TensorPair& tensor, std::string_view owner) {
  const DType ours = tensor.difference.device.dtype, theirs = tensor.difference.golden.dtype;
  if (unit_roundoff(ours) == unit_roundoff(theirs) || !tensor.difference.differs()) return "";
  const std::string what = fmt::format("{} of {}", tensor.device->name, owner);
  return unit_roundoff(ours) > unit_roundoff(theirs) ? narrowing_clause(what, false, ours, theirs)
                                                     : narrowing_clause(what, true, theirs, ours);
}

}  // namespace

PairFlow::PairFlow(const Comparison& comparison) : comparison_(comparison) {
  const Producers producers(comparison);
  std::unordered_map<std::uint64_t, Made> by_fingerprint;
  const auto recognised = [&](const TensorPair& tensor) {
    const auto found = by_fingerprint.find(tensor.difference.fingerprint());
    return found != by_fingerprint.end() && tensor.difference.differs() ? found->second : Made();
  };
  for (const Pair& pair : comparison.pairs) {
    for (const TensorPair& input : pair.inputs) {
      Made made = producers.of(*input.device);
      if (made.pair == nullptr) made = recognised(input);
      if (made.pair == nullptr || made.pair >= &pair) continue;
      producers_[&input] = made.pair;
      if (made.pair->device->backward == pair.device->backward) read_.insert(made.output);
    }
    for (const TensorPair& output : pair.outputs) {
      if (const Made made = recognised(output); made.pair != nullptr && is_module(*pair.device)) {
        producers_[&output] = made.pair;
        read_.insert(made.output);
      }
    }
    for (const TensorPair& output : pair.outputs) {
      if (output.difference.differs()) by_fingerprint[output.difference.fingerprint()] = {&pair, &output};
    }
  }
}

const Pair* PairFlow::producer_of(const TensorPair& tensor) const {
  const auto found = producers_.find(&tensor);
  return found == producers_.end() ? nullptr : found->second;
}

bool PairFlow::is_final(const TensorPair& output) const { return !read_.contains(&output); }

/// A cast that only one run makes may have widened the input.
std::string PairFlow::unpaired_narrowing(const TensorPair& input, bool in_golden) const {
  const Run& run = in_golden ? comparison_.golden : comparison_.device;
  const DType wide = input.difference.device.dtype;
  const Call* call = run.flow.recorded_producer(*(in_golden ? input.golden : input.device)).call;
  if (std::ranges::find(run.unpaired, call) == run.unpaired.end()) return "";
  for (const TracedTensor& operand : call->traced_inputs) {
    const auto& listed = operand.source.statistics;
    if (listed && unit_roundoff(listed->dtype) > unit_roundoff(wide))
      return narrowing_clause(fmt::format("{} of {}", operand.name, call->id), in_golden, listed->dtype,
                              wide);
  }
  return "";
}

std::string PairFlow::narrower_dtype_before(const Pair& pair) const {
  for (const Pair* at = &pair; at != nullptr && !at->inputs.empty();) {
    const TensorPair& input =
        *std::ranges::max_element(at->inputs, {}, [](const TensorPair& t) { return t.difference.distance; });
    if (!input.difference.differs()) break;
    const Pair* producer = producer_of(input);
    // A call that only moves data is not where the precision was lost.
    if (producer != nullptr && !is_cast(*producer->device) && !narrowing_in(input, "").empty() &&
        std::ranges::any_of(producer->inputs, [&](const TensorPair& t) {
          return std::abs(t.difference.distance - input.difference.distance) <
                     1e-6 * input.difference.distance &&
                 !narrowing_in(t, "").empty();
        })) {
      at = producer;
      continue;
    }
    std::string clause;
    if (producer != nullptr && producer->outputs.size() == 1 &&
        producer->outputs[0].difference.device.dtype == input.difference.device.dtype &&
        producer->outputs[0].difference.golden.dtype == input.difference.golden.dtype) {
      clause = narrowing_in(producer->outputs[0], producer->device->id);
      if (const auto& source = producer->device->origin.source; source && !clause.empty())
        clause += fmt::format(" ({}:{}: {})", source->file, source->line, source->code);
    }
    if (clause.empty()) clause = narrowing_in(input, at->device->id);
    for (const bool in_golden : {false, true}) {
      if (clause.empty()) clause = unpaired_narrowing(input, in_golden);
    }
    if (!clause.empty()) return clause;
    at = producer;
  }
  return "";
}

}  // namespace opcheck::compare
