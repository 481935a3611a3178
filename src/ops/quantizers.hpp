#pragma once

// Rounding to the integers or narrow floats of a quantized tensor.

#include "ops/operator.hpp"

namespace opcheck {

/// A value divided by its scale, as a kernel computes it.
struct Quotient {
  Expr value;
  Expr is_exact = 0;  ///< 1 where every sound kernel gets exactly this value, so that ties must go to even
  DType precision = DType::fp32;  ///< Of the division
};

/// 1 where a scale is a power of two, by which any kernel divides exactly, and otherwise 0.
Tensor is_power_of_two(const Tensor& scales);

/// The nearest integer, ties to even. The floor carries the doubt of a value that lies near a tie.
Expr nearest_integer(const Quotient& quotient);

/// The quotient, rounded to nearest with ties to even, plus the zero point, and kept within the dtype's
/// range.
Output quantized(const Quotient& quotient, const Expr& zero_point, DType dtype, bool saturates = true);

}  // namespace opcheck
