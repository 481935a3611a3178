#include "analysis/compare/gross_rules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace opcheck::compare {
namespace {

constexpr double kNoise = 32;  ///< Roundings of its terms, within which a sum is zero but for noise

double peak_of(const Difference& d) {
  return std::max({-d.device.min, d.device.max, -d.golden.min, d.golden.max});
}

bool reduces(const Pair& pair, const Difference& result) {
  return std::ranges::any_of(
      pair.inputs, [&](const TensorPair& t) { return elements_in(t.difference) > elements_in(result); });
}

/// Whether the more precise run shows a result to be mathematically zero, as a key bias's gradient is.
bool is_zero_but_for_noise(const Pair& pair, const Difference& result) {
  const double ours = unit_roundoff(result.device.dtype), theirs = unit_roundoff(result.golden.dtype);
  const double norm = ours < theirs ? result.device.norm : result.golden.norm;
  // The terms of a gradient are as large as those of the call's other gradients.
  double terms = 0;
  if (has_trait(*pair.device, Trait::sums) || pair.device->backward) {
    for (const TensorPair& t : has_trait(*pair.device, Trait::sums) ? pair.inputs : pair.outputs)
      terms = std::max(terms, t.difference.scale);
  }
  // The difference of two 16-bit tensors is not noise merely because it is small: that is a loss of
  // precision.
  const double finest = std::min(ours, theirs);
  return norm <=
         kNoise * terms * (reduces(pair, result) ? finest : std::min(finest, unit_roundoff(DType::fp32)));
}

}  // namespace

bool has_gross_element(const Difference& d) { return d.metrics && d.metrics->max_abs > peak_of(d) / 2; }

bool is_step_function(const Call& call) {
  return has_trait(call, Trait::discontinuous) || (call.backward && has_trait(call, Trait::piecewise));
}

bool reads_other_integers(const Pair& pair) {
  return std::ranges::any_of(
      pair.inputs, [](const TensorPair& t) { return t.difference.is_discrete() && t.difference.differs(); });
}

bool is_negligible(const Pair& pair, const TensorPair& output) {
  const Difference& result = output.difference;
  if (std::isinf(result.distance)) return false;
  if (is_zero_but_for_noise(pair, result)) return true;
  if (pair.device->backward) return false;
  const bool is_saved_statistic = &output != pair.outputs.data() && pair.device->op != nullptr;
  const bool sums = has_trait(*pair.device, Trait::sums) || is_product(*pair.device);
  return reduces(pair, result) && (is_saved_statistic || (sums && elements_in(result) < kFewElements));
}

std::string beyond_near_tie(const Pair& pair, const Difference& result) {
  if (!result.metrics || pair.device->backward || pair.input_distance() == 0) return "";
  const auto rounds_integers = [](const TensorPair& t) {
    return t.difference.whole_numbers && t.difference.differs() && !t.difference.is_discrete();
  };
  if (std::ranges::any_of(pair.inputs, rounds_integers))
    return "it reads whole numbers, such as positions or counts, that one run has rounded to others";
  if (is_cast(*pair.device))
    return result.metrics->max_abs > 1
               ? fmt::format("its integers are up to {:.0f} apart", result.metrics->max_abs)
               : "";
  const double share = result.is_discrete() ? 1 - result.metrics->within_1e3 : result.far_apart;
  if (has_trait(*pair.device, Trait::sorts) || elements_in(result) < kFewElements ||
      share <= (result.is_discrete() ? 0.5 : 0.25))
    return "";
  return fmt::format("{:.0f}% of its results differ, too many for near ties", 100 * share);
}

std::string coarse_angles(const Pair& pair) {
  if (pair.device->backward || !has_trait(*pair.device, Trait::periodic) || pair.inputs.empty()) return "";
  const Difference& angles = pair.inputs[0].difference;
  const double spacing =
      std::max(ulp(angles.device.dtype, peak_of(angles)), ulp(angles.golden.dtype, peak_of(angles)));
  if (angles.metrics || !angles.differs() || angles.device.dtype == angles.golden.dtype || !(spacing >= 2))
    return "";
  return fmt::format("its angles reach {:.4g}, where one run can only hold values that are {:.3g} apart",
                     peak_of(angles), spacing);
}

}  // namespace opcheck::compare
