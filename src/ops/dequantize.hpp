#pragma once

// From a quantized matrix to the values that it stands for.

#include <optional>

#include "ops/operator.hpp"

namespace opcheck {

/// Element (k, n) is (codes[k, n] - zero_points[g, n])·scales[g, n] + offsets[g, n], where g is groups[k].
struct QuantizedMatrix {
  Tensor codes;   ///< [terms, lines], of a dtype that is stored in one byte
  Tensor scales;  ///< [groups, lines]
  Shape groups;   ///< For each term
  std::optional<Tensor> zero_points = {};
  std::optional<Tensor> offsets = {};
};

/// 0, 0, ..., 1, 1, ...: the groups of `terms` terms, with `size` in each.
Shape consecutive_groups(Index terms, Index size);

/// The exact values, in fp32 if that holds them all and otherwise in fp64.
Tensor dequantized(const QuantizedMatrix& matrix);

/// input · matrix, in the form that the guess of weight_rounding_guess() settled.
Expr times_quantized(const TypedExpr& input, const QuantizedMatrix& matrix, const Arguments& a);

/// Kernels for 16-bit inputs may make 16-bit weights for their tensor cores. Allowing each weight a rounding
/// error would excuse far more than that does, so each known way is a reading of the call, computed exactly.
std::vector<Guess> weight_rounding_guess(const Arguments& a, bool from_module);

}  // namespace opcheck
