#pragma once

#include <string>
#include <vector>

#include "judge/diagnosis/sample.hpp"

namespace opcheck {

/// How far `value` is from `target`, in units of the element's budget.
double distance(const Element& element, double value, double target);

/// Whether a prediction accounts for an element's output.
bool explains(const Element& element, DType dtype, double prediction);

/// How well predictions reproduce the first so many outputs of a sample.
struct Fit {
  /// Among a hundred hypotheses, one will hit a few nearby values by chance.
  static constexpr double kLeastSurprise = 10;

  /// With `nan_is_unknown`, a prediction of NaN says nothing of its element.
  Fit(const Sample& sample, const std::vector<double>& predictions, bool nan_is_unknown = false);

  [[nodiscard]] bool promising() const { return explains_worst && misses <= violations / 2; }
  [[nodiscard]] bool holds(double least_surprise = kLeastSurprise) const {
    return explains_worst && misses <= violations / 10 && beyond <= count / 2 && after <= before / 9 &&
           surprise >= least_surprise;
  }

  /// A row's statistics are few numbers, which some format or other gives roughly by chance.
  [[nodiscard]] bool shows_format() const {
    return rounded_hits > 0 && (beyond <= count / 100 || identical >= count / 2);
  }

  /// No rival could do notably better.
  [[nodiscard]] bool conclusive() const {
    return beyond == 0 && (identical >= 0.98 * count || after <= before / 1e3);
  }

  [[nodiscard]] std::string evidence() const;

  Index count = 0;
  Index violations = 0;
  Index misses = 0;  ///< Elements that the hypothesis does not explain
  Index beyond = 0;  ///< Those that would be beyond the budget even if it were the right formula
  Index identical = 0;
  Index rounded_hits = 0;  ///< Explained by a value that is neither the exact result, 0, NaN nor infinite
  double before = 0;       ///< The sum of squared distances from the exact result
  double after = 0;        ///< And from the predictions
  double surprise = 0;     ///< In bits, of hitting the explained violations by chance
  double ulps = 0;
  bool explains_worst = false;
};

}  // namespace opcheck
