#pragma once

// The one builder of norms, which every framework's form uses.

#include <optional>

#include "ops/operator.hpp"

namespace opcheck {

/// What the norms have in common: y = deviation·scale·weight + bias.
struct Norm {
  /// The result. Kernels may store it in `before_weight` before they apply the weight, and in `before_bias`
  /// before they add the bias.
  [[nodiscard]] Expr result(const std::optional<Expr>& weight, const std::optional<Expr>& bias,
                            DType before_weight, DType before_bias) const;

  Expr deviation;
  Expr scale;
  Axes axes;  ///< Those of the statistics; none if these are given
  bool centred;
  Shape parameter = {};  ///< The shape in which an operator's weight and bias broadcast against the deviation
  Expr centre = 0;
};

/// By the mean and the variance over `axes` if `centred`, and otherwise by the root of the mean square.
Norm norm_over(const Expr& x, const Axes& axes, double eps, bool centred);

Axes last_axes(int count);

/// The operator group_norm, with the mean and the scale of each group as [batch, groups].
Outputs group_norm_with_statistics(const Arguments& arguments);

}  // namespace opcheck
