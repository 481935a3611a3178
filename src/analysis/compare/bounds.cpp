// How large a difference may be before it needs an explanation.

#include <algorithm>
#include <cmath>

#include "analysis/compare/stages.hpp"

namespace opcheck::compare {
namespace {

constexpr double kOperationGain = 8;  ///< By which a sound call may enlarge a difference
constexpr double kModuleGain = 16;
constexpr double kRoundings = 8;     ///< In units of the narrowest dtype's roundoff
constexpr double kReordering = 128;  ///< In units of the accumulator's

double root_of_size(const Difference& difference) {
  return std::sqrt(static_cast<double>(std::max<Index>(element_count(difference.device.shape), 1)));
}

/// exp turns an absolute difference into a relative one.
bool exponentiates(const Call& call) {
  return !call.backward && has_trait(call, Trait::softmax | Trait::exponentiates);
}

bool has_mixed_dtypes(const Pair& pair) {
  const auto is_mixed = [](const TensorPair& t) {
    return t.difference.device.dtype != t.difference.golden.dtype;
  };
  return std::ranges::any_of(pair.inputs, is_mixed) || std::ranges::any_of(pair.outputs, is_mixed);
}

/// The cause is a wrong function, which no loss of precision excuses.
bool computes_something_else(const SideCheck& check) {
  return check.verdict == Verdict::fail &&
         (check.cause == "formula" || check.cause == "region" || check.cause == "approximation");
}

}  // namespace

double narrowest_roundoff(const Pair& pair) {
  double roundoff = 0;
  for (const auto* side : {&pair.inputs, &pair.outputs}) {
    for (const TensorPair& tensor : *side) {
      roundoff = std::max({roundoff, unit_roundoff(tensor.difference.device.dtype),
                           unit_roundoff(tensor.difference.golden.dtype)});
    }
  }
  return roundoff;
}

// A difference in an input reaches the output relatively, as through a product, or absolutely, as through a
// sum, whose result may be far smaller than its terms.
bool exceeds(const Pair& pair, const TensorPair& output, const Allowance& allowance) {
  const Difference& result = output.difference;
  if (!result.differs()) return false;
  const double floor = std::max(allowance.carried, has_mixed_dtypes(pair) ? allowance.roundoff / 2 : 0);
  double relative = floor, absolute = 0, largest = result.scale;
  bool inputs_differ = allowance.carried > 0;
  for (const TensorPair& input : pair.inputs) {
    const Difference& operand = input.difference;
    const bool counts = allowance.with_inputs && operand.differs();
    if (counts && (operand.is_discrete() || operand.basis == Difference::Basis::checksums)) return false;
    if (operand.is_discrete()) continue;
    inputs_differ = inputs_differ || counts;
    // Statistics hide a difference as small as their rounding.
    const double distance = std::max({floor, counts ? operand.distance : 0,
                                      counts && !operand.metrics ? unit_roundoff(operand.device.dtype) : 0});
    if (std::isinf(distance)) return false;
    relative = std::max(relative, distance);
    if (exponentiates(*pair.device))
      relative = std::max(relative, distance * operand.scale / root_of_size(operand));
    absolute = std::max(absolute, distance * operand.scale);
    largest = std::max(largest, operand.scale);
  }
  if (std::isinf(relative)) return false;
  if (result.is_discrete() || result.basis == Difference::Basis::checksums)
    return !inputs_differ && floor == 0;
  if (std::isinf(result.distance)) return true;
  // A gradient that is zero but for noise has terms as large as those of the call's other gradients.
  for (const TensorPair& sibling : pair.outputs) {
    if (!pair.device->backward) break;
    absolute = std::max(absolute, relative * sibling.difference.scale);
    largest = std::max(largest, sibling.difference.scale);
  }
  if (!allowance.with_cancellation) std::tie(absolute, largest) = std::pair(0.0, result.scale);
  double subnormal = 0;
  for (const DType dtype : {result.device.dtype, result.golden.dtype})
    subnormal = std::max(subnormal, is_float(dtype) ? ulp(dtype, 0) * root_of_size(result) : 0);
  const double gain = is_module(*pair.device) && pair.device->op == nullptr ? kModuleGain : kOperationGain;
  const double accumulator = std::min(allowance.roundoff, unit_roundoff(DType::fp32));
  return result.absolute() > gain * std::max(relative * result.scale, absolute) + subnormal +
                                 kRoundings * allowance.roundoff * result.scale +
                                 kReordering * accumulator * largest;
}

bool exceeds(const Pair& pair, const Allowance& allowance) {
  return std::ranges::any_of(pair.outputs,
                             [&](const TensorPair& output) { return exceeds(pair, output, allowance); });
}

bool error_shows(const Pair& pair) {
  const SideCheck &ours = pair.device_check, &theirs = pair.golden_check;
  if (!ours.is_flagged() && !theirs.is_flagged()) return false;
  if (std::isinf(pair.output_distance()) && !std::isinf(pair.input_distance())) return true;
  const double roundoff = narrowest_roundoff(pair);
  const bool is_wrong = computes_something_else(ours) || computes_something_else(theirs);
  const bool fails = ours.verdict == Verdict::fail || theirs.verdict == Verdict::fail;
  const bool alike = ours.is_flagged() && theirs.is_flagged() && ours.cause == theirs.cause;
  if (!pair.split) return (is_wrong && !alike) || (fails && exceeds(pair, {.roundoff = roundoff}));
  const Split& split = *pair.split;
  // A fault that both sides have cancels.
  if (ours.is_flagged() && theirs.is_flagged() &&
      split.created < std::max(split.device_error, split.golden_error) / 2)
    return false;
  if (is_wrong && !alike) {
    // Rounding may hide from the narrower side a fault that the wider one shows.
    return split.created >= (computes_something_else(ours) ? split.device_error : split.golden_error) / 2;
  }
  const bool is_gross = fails && split.created > kGrossError * roundoff;
  // Healthy 16-bit kernels sum a weight's gradient in 16 bits, which is part of the price of that dtype.
  if (pair.device->backward && has_mixed_dtypes(pair))
    return is_gross && exceeds(pair, {.roundoff = roundoff});
  const bool stands_out =
      split.created_peak > 8 * split.inherited_peak && split.created_peak > kGrossError * roundoff;
  if (is_gross || (fails && stands_out)) return true;
  return split.created > 2 * split.inherited &&
         (split.created > 4 * roundoff || split.inherited < roundoff / 8);
}

}  // namespace opcheck::compare
