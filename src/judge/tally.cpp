#include "judge/tally.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace opcheck {
namespace {

using Status = Element::Status;

bool is_gross(const Element& element, double small_ulp) {
  return element.status == Status::special ||
         (element.violates() && std::abs(element.miss) > small_ulp * std::max(element.ulp, element.row_ulp));
}

/// Violations first; where nothing is allowed, all shares are equal and the size of the error decides.
bool is_worse(const Element& a, const Element& b) {
  const auto order = [](const Element& e) { return std::tuple(e.violates(), e.share(), std::abs(e.miss)); };
  return order(a) > order(b);
}

struct Direction {
  std::string_view name;
  double of_positives;  ///< The sign of the error that it gives a positive value
  double of_negatives;
};

constexpr std::array<Direction, 4> kDirections = {
    {{"toward zero", -1, 1}, {"away from zero", 1, -1}, {"too low", -1, -1}, {"too high", 1, 1}}};

/// The mean error in that direction in ULP, if it is significant and many values are misrounded.
std::optional<double> steady_error(const std::vector<SampledElement>& sample, DType dtype,
                                   const Direction& direction) {
  constexpr double kLargestRounding = 1.25;
  constexpr double kSigmas = 6;
  constexpr double kFewest = 48;
  double count = 0;
  double sum = 0;
  double squares = 0;
  double misrounded = 0;
  double unlike = 0;
  for (const SampledElement& element : sample) {
    const double per_step =
        (element.exact > 0 ? direction.of_positives : direction.of_negatives) / ulp(dtype, element.exact);
    const double error = (element.got - element.exact) * per_step;
    const double steps = element.exact * per_step;
    const double directed = std::ceil(steps) - steps;
    // Left out: values that both roundings treat alike, and those that fp32 takes for one that the dtype
    // holds.
    if (!(std::abs(error) <= kLargestRounding) || directed < 0.02 || directed > 0.9999 || std::abs(steps) < 1)
      continue;
    ++count;
    sum += error;
    squares += error * error;
    misrounded += error > 0.51 ? 1 : 0;
    // A stored factor, such as dropout's scale, biases results too, but leaves errors outside 0 to 1 ULP.
    unlike += element.error * std::abs(per_step) > 0.4 && std::abs(error - 0.5) > 0.55 ? 1 : 0;
  }
  const double mean = sum / count;
  if (count < kFewest || misrounded < count / 8 || unlike > count / 50 ||
      mean < kSigmas * std::sqrt(std::max(squares / count - mean * mean, 0.0) / count))
    return std::nullopt;
  return mean;
}

}  // namespace

void Tally::add(const ErrorSums& more) {
  sums.max_ulp = std::max(sums.max_ulp, more.max_ulp);
  sums.max_abs = std::max(sums.max_abs, more.max_abs);
  sums.max_rel = std::max(sums.max_rel, more.max_rel);
  sums.xx += more.xx;
  sums.xd += more.xd;
  sums.dd += more.dd;
}

void Tally::add(const Spread& more) {
  Spread all = spread.value_or(more);
  all.first = std::min(all.first, more.first);
  all.last = std::max(all.last, more.last);
  for (int axis = 0; axis < all.hull.rank; ++axis) {
    const Index end = std::max(all.hull.start[axis] + all.hull.extent[axis],
                               more.hull.start[axis] + more.hull.extent[axis]);
    all.hull.start[axis] = std::min(all.hull.start[axis], more.hull.start[axis]);
    all.hull.extent[axis] = end - all.hull.start[axis];
  }
  spread = all;
}

void Tally::count(const Element& element) {
  beyond += static_cast<Index>(element.violates());
  special += static_cast<Index>(element.status == Status::special);
  unprovable += static_cast<Index>(element.status == Status::unprovable);
  expected_nan += static_cast<Index>(element.status == Status::unprovable && !std::isfinite(element.exact));
  out_of_range += static_cast<Index>(element.status == Status::out_of_range);
  if ((element.status != Status::within && element.status != Status::beyond) || !std::isfinite(element.exact))
    return;
  const double x = element.exact;
  const double d = element.miss;
  add(ErrorSums{std::abs(d) / element.ulp, std::abs(d), x == 0 ? 0 : std::abs(d / x), 0, x * x, x * d,
                d * d});
}

void Tally::nominate(const Element& element, double small_ulp) {
  if (element.status == Status::out_of_range ||
      (element.status == Status::within && std::isinf(element.exact))) {
    if (!first_too_big || first_too_big->status < element.status) first_too_big = element;
    return;
  }
  if (element.status == Status::unprovable) return;
  if (!worst || is_worse(element, *worst)) worst = element;
  if (is_gross(element, small_ulp) && (!grossest || std::abs(element.miss) > std::abs(grossest->miss)))
    grossest = element;
}

bool Tally::could_matter(const Element& element, double small_ulp) const {
  if (!worst || !worst->violates()) return true;
  return is_gross(element, small_ulp) && (!grossest || std::abs(element.miss) > std::abs(grossest->miss));
}

void Tally::merge(const Tally& later, double small_ulp) {
  add(later.sums);
  if (later.spread) add(*later.spread);
  elements += later.elements;
  beyond += later.beyond;
  special += later.special;
  unprovable += later.unprovable;
  expected_nan += later.expected_nan;
  out_of_range += later.out_of_range;
  for (const auto& element : {later.worst, later.grossest, later.first_too_big}) {
    if (element) nominate(*element, small_ulp);
  }
  sample.insert(sample.end(), later.sample.begin(), later.sample.end());
}

Metrics Tally::metrics() const {
  Metrics metrics{elements, beyond, unprovable, sums.max_ulp, sums.max_abs, sums.max_rel};
  metrics.rms = std::sqrt(
      sums.dd / static_cast<double>(std::max<Index>(elements - special - unprovable - out_of_range, 1)));
  // The output is x + d, so its products follow from these sums without cancelling away a small d.
  const double norms = std::sqrt(sums.xx) * std::sqrt(std::max(sums.xx + 2 * sums.xd + sums.dd, 0.0));
  if (sums.dd > 0) metrics.cosine = norms > 0 ? std::clamp((sums.xx + sums.xd) / norms, -1.0, 1.0) : 0;
  if (sums.dd > 0) metrics.relative_error = std::sqrt(sums.dd / sums.xx);
  if (worst) metrics.budget_used = worst->share();
  return metrics;
}

std::optional<Bias> rounding_bias(std::vector<SampledElement> sample, DType dtype, double limit) {
  if (limit == 0) return std::nullopt;
  const auto steady = [&]() -> std::optional<Bias> {
    for (const Direction& direction : kDirections) {
      if (const auto mean = steady_error(sample, dtype, direction); mean && *mean > limit)
        return Bias{*mean, direction.name};
    }
    return std::nullopt;
  };
  if (!steady()) return std::nullopt;
  // Equal values round alike, so each counts once.
  std::sort(sample.begin(), sample.end(), [](const auto& a, const auto& b) {
    return std::isnan(b.exact) ? !std::isnan(a.exact) : a.exact < b.exact;
  });
  sample.erase(std::unique(sample.begin(), sample.end(),
                           [](const auto& a, const auto& b) { return a.exact == b.exact; }),
               sample.end());
  return steady();
}

}  // namespace opcheck
