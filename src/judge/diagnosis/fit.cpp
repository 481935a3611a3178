#include "judge/diagnosis/fit.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace opcheck {
namespace {

/// Stands for the distance between a finite value and one that is not.
constexpr double kFarthest = 1e12;

/// The budget follows the exact value. A violation of quite another size needs one that follows itself.
Element at_own_scale(Element element, DType dtype) {
  constexpr double kFarSmaller = 8;
  const double ratio = std::abs(element.got / element.exact);
  if (!element.violates() || !std::isfinite(element.got) || !(ratio > 2 || ratio < 1 / kFarSmaller))
    return element;
  element.ulp = ulp(dtype, element.got);
  element.allowed = std::max(element.allowed * std::min(kFarSmaller * ratio, 1.0), 2 * element.ulp);
  return element;
}

/// A prediction that has been rounded as the output is, with its distances in budgets.
struct Match {
  Match(const Element& element, DType dtype, double prediction)
      : predicted(round_to(dtype, prediction)),
        exact(round_to(dtype, element.exact)),
        left(distance(at_own_scale(element, dtype), predicted, element.got)),
        found(distance(element, exact, element.got)),
        missed(left > 1 + (found < kFarthest ? std::min(kSlack * found, kMostSlack) : 0) ||
               (element.violates() && distance(element, predicted, element.got) >= found)) {}

  // A wrong formula has rounding errors of its own, which the right one's budget does not cover.
  static constexpr double kSlack = 0.02;
  static constexpr double kMostSlack = 30;

  double predicted;
  double exact;
  double left;   ///< From the prediction to the output
  double found;  ///< From the exact result to the output
  bool missed;
};

}  // namespace

bool explains(const Element& element, DType dtype, double prediction) {
  return !Match(element, dtype, prediction).missed;
}

double distance(const Element& element, double value, double target) {
  if (value == target || (std::isnan(value) && std::isnan(target))) return 0;
  const double share = std::abs(value - target) / std::max(element.allowed, element.ulp / 2);
  return share < kFarthest ? share : kFarthest;
}

Fit::Fit(const Sample& sample, const std::vector<double>& predictions, bool nan_is_unknown) {
  for (std::size_t i = 0; i < predictions.size(); ++i) {
    const Element& element = sample.elements()[i];
    if (element.status == Element::Status::unprovable) continue;
    if (nan_is_unknown && std::isnan(predictions[i])) {
      explains_worst = explains_worst || i == sample.worst();
      continue;
    }
    const auto [predicted, exact, left, found, missed] = Match(element, sample.dtype(), predictions[i]);
    if (element.violates() && !missed) surprise += std::log2(2 * found / std::max(left, 1.0));
    ++count;
    rounded_hits += !missed && std::isfinite(predicted) && predicted != 0 && predicted != exact ? 1 : 0;
    violations += element.violates() ? 1 : 0;
    misses += missed ? 1 : 0;
    beyond += left > 1 ? 1 : 0;
    identical += left == 0 ? 1 : 0;
    before += found * found;
    after += left * left;
    if (i == sample.worst()) explains_worst = !missed;
    if (left > 0 && left < kFarthest)
      ulps = std::max(ulps, std::abs(predicted - element.got) / ulp(sample.dtype(), element.got));
  }
}

std::string Fit::evidence() const {
  constexpr double kFewUlps = 16;
  if (count == 1)
    return identical == 1 ? "that gives the result bit for bit"
                          : "that gives the result to within the budget";
  if (identical == count) return fmt::format("that gives all {} sampled elements bit for bit", count);
  if (beyond == 0 && ulps <= kFewUlps)
    return fmt::format("that gives all {} sampled elements to {:.0f} ULP", count, std::ceil(ulps));
  if (beyond == 0) return fmt::format("that gives all {} sampled elements to within the budget", count);
  return fmt::format("that gives {} of {} sampled elements to within the budget", count - beyond, count);
}

}  // namespace opcheck
