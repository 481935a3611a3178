#include "analysis/compare/origins.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <span>

namespace opcheck::compare {
namespace {

using Calls = std::span<const Call* const>;

constexpr double kGross = 0.1;  ///< More than the drift of weights between two healthy runs does at once

/// Empty if the input is not known to be a weight.
std::string weight_name(const Pair& pair, const TensorPair& input, const PairContext& context) {
  if (const auto known = context.weights.find(input.difference.fingerprint()); known != context.weights.end())
    return known->second;
  if (pair.device->backward || !input.device->producer.empty() || &input == pair.inputs.data()) return "";
  for (const char* name : {"weight", "bias"}) {
    const auto bound = pair.device->inputs.find(name);
    if (bound != pair.device->inputs.end() && bound->second.statistics &&
        bound->second.statistics->shape == input.difference.device.shape)
      return fmt::format("its {}", name);
  }
  return "";
}

/// The last calls without a twin from `start` up to `end`.
Calls unpaired_between(const Run& run, const Call* start, const Call* end) {
  constexpr std::ptrdiff_t kMost = 64;
  const auto last = std::ranges::lower_bound(run.unpaired, end);
  const auto first = std::ranges::lower_bound(run.unpaired, std::min(start, end));
  return {last - std::min(last - first, kMost), last};
}

Calls unpaired_before(const Pair& pair, const PairContext& context) {
  const Pair* previous = context.state.previous;
  return unpaired_between(context.comparison.device,
                          previous != nullptr ? previous->device : pair.pass->calls[0], pair.device);
}

const Call* producer_among(Calls calls, const TracedTensor& tensor) {
  const auto producer = std::find_if(calls.rbegin(), calls.rend(), [&](const Call* call) {
    const std::vector<TracedTensor>& outputs = call->traced_outputs;
    return !is_cast(*call) && !is_module(*call) && !outputs.empty() &&
           listed_size(outputs[0]) == listed_size(tensor);
  });
  return producer == calls.rend() ? nullptr : *producer;
}

Role role_by_origin(Pair& pair, const TensorPair& input, const PairContext& context) {
  if (blame_failing_unpaired_call(pair, context)) return Role::creates;
  const std::string what = fmt::format("{} {}", input.device->name, how_it_differs(input.difference));
  pair.culprit = producer_among(unpaired_before(pair, context), *input.device);
  if (pair.culprit != nullptr) {
    pair.message =
        fmt::format("the golden run has no such call. In {}, which follows, {}", pair.device->id, what);
    return Role::unpaired;
  }
  const Call* start = (context.state.previous != nullptr ? *context.state.previous : pair).golden;
  if (const Call* producer =
          producer_among(unpaired_between(context.comparison.golden, start, pair.golden), *input.golden)) {
    pair.message = fmt::format("{}, after {}, which only the golden run has", what, producer->id);
    return Role::unpaired;
  }
  pair.message = what +
                 ", and no paired call made it: the runs got other data, or an operator before this one "
                 "was not recorded";
  return Role::input;
}

}  // namespace

std::optional<Role> role_by_new_input(Pair& pair, const PairContext& context) {
  const ProcessState& state = context.state;
  const double roundoff = std::max(context.roundoff, narrowest_roundoff(pair));
  const double rounding = 2 * roundoff + 16 * unit_roundoff(DType::fp32);
  const bool shows = exceeds(pair, {context.level, roundoff, false});
  const bool matters = shows && (!context.drifted || pair.output_distance() > kGross);
  for (const TensorPair& input : pair.inputs) {
    const Difference& difference = input.difference;
    if (!difference.differs() || state.met.contains(difference.fingerprint())) continue;
    const bool jumps = difference.distance > rounding + kJump * context.level &&
                       (!context.drifted || difference.distance > kGross);
    if (const std::string weight = weight_name(pair, input, context); !weight.empty()) {
      const bool is_untouched = state.is_first_pass && !state.past_forward;
      if (is_untouched ? difference.distance <= rounding : !jumps || (context.drifted && !matters)) continue;
      pair.message = fmt::format("the weights differ: {} {}", weight, how_it_differs(difference));
      return Role::weights;
    }
    if (state.chose_otherwise || is_cast(*pair.device)) continue;
    if (difference.is_discrete() ? shows : jumps && matters) return role_by_origin(pair, input, context);
  }
  return std::nullopt;
}

bool blame_failing_unpaired_call(Pair& pair, const PairContext& context) {
  for (const Call* unpaired : unpaired_before(pair, context)) {
    const SideCheck check = check_side(*unpaired, context.procedure);
    if (check.verdict != Verdict::fail) continue;
    pair.culprit = unpaired;
    pair.device_check = check;
    pair.proven = true;
    pair.message = check.message;
    return true;
  }
  return false;
}

std::string how_it_differs(const Difference& difference) {
  if (difference.sizes_differ)
    return fmt::format("has the shape {}, not {}", to_string(difference.device.shape),
                       to_string(difference.golden.shape));
  if (std::isinf(difference.distance)) return "has NaN or infinity on one side only";
  if (difference.is_discrete() || difference.distance == 0) return "differs";
  return fmt::format("differs by {:.2g}", difference.distance);
}

}  // namespace opcheck::compare
