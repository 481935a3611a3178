#include "regression/drift.hpp"

#include <algorithm>
#include <cmath>

#include "ops/operator.hpp"

namespace opcheck {
namespace {

struct Allowance {
  double factor;
  double leap;
};

constexpr Allowance kNoReordering{1.25, 0.1};
// Where terms share a sign, a sum's error doubles each time the number of its partial sums halves. That
// allows for one halving, or on another processor for two: from 512-bit vectors to 128-bit ones.
constexpr Allowance kReordered{2.5, 0.25};
constexpr Allowance kReorderedElsewhere{5, 0.5};

/// Faulty arithmetic, such as cancellation, is more erratic than rounding.
constexpr double kFactorBeyondBudget = 2;

constexpr std::int64_t kFewestForRms = 16;
constexpr double kNegligibleShare = 0.01;

/// The rounding of a 16-bit output hides the order of the fp32 sums behind it.
bool shows_order_of_sums(const Result& result) {
  const Operator* op = find_operator(result.op);
  return (op == nullptr || !op->elementwise) && (result.dtype == "fp32" || result.dtype == "fp64");
}

}  // namespace

Noise::Noise(const Result& result, bool same_processor) {
  const Allowance allowance = !shows_order_of_sums(result) ? kNoReordering
                              : same_processor             ? kReordered
                                                           : kReorderedElsewhere;
  const Metrics& metrics = result.metrics.value();
  factor_ = std::max(allowance.factor, metrics.beyond > 0 ? kFactorBeyondBudget : 0);
  leap_ = allowance.leap;
  // An RMS rests on at least m = sum(d^2) / max(d^2) errors, and the logarithm of the ratio of two such has a
  // standard deviation below 0.7 / sqrt(m).
  const double errors = static_cast<double>(metrics.elements) * std::pow(metrics.rms / metrics.max_abs, 2);
  chance_ = metrics.elements < kFewestForRms ? HUGE_VAL : std::exp(2 / std::sqrt(errors > 1 ? errors : 1));
}

bool Noise::grew(const Figures& before, const Figures& after) const {
  if (after.budget_used > factor_ * before.budget_used + leap_) return true;
  if (before.output != after.output) return false;
  const bool rms_grew = after.rms > factor_ * chance_ * before.rms;
  if (before.beyond > 0 && after.beyond > 0) {
    // A count scatters by its square root.
    const auto count = static_cast<double>(before.beyond);
    return rms_grew || static_cast<double>(after.beyond) > factor_ * count + 3 * std::sqrt(count);
  }
  // The RMS follows the largest values alone, so the worst element, relative to its budget, must agree.
  return rms_grew && after.budget_used > std::sqrt(factor_) * before.budget_used + kNegligibleShare;
}

}  // namespace opcheck
