#include "ops/masks.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "tensor/dtype.hpp"

namespace opcheck {
namespace {

constexpr double kPrintedPrecision = 1e-6;  ///< Logs hold about seven digits

bool is_within(double x, double value, double share) { return std::abs(x / value - 1) < share; }

/// Whether `x` is near a mask value, as that is or as bf16 rounds it.
bool is_near_mask_value(double x, double share) {
  if (!(x < kHighestMaskValue)) return false;
  const double power = -std::pow(10.0, std::round(std::log10(-x)));
  if (is_within(x, power, share) || is_within(x, round_to(DType::bf16, power), kPrintedPrecision))
    return true;
  return std::ranges::any_of(std::array{DType::fp16, DType::bf16, DType::fp32, DType::fp64},
                             [&](DType dtype) { return is_within(x, -format_of(dtype).max, share); });
}

}  // namespace

bool is_mask_value(double x) {
  constexpr double kAlwaysMask = -0.99e30;
  if (x < kHugeMask) return x < kAlwaysMask || is_near_mask_value(x, 1e-3) || is_near_mask_value(x / 2, 1e-3);
  // Scores of up to 100 move a mask of -1e4 by 1%.
  return x > -1.01 * format_of(DType::fp16).max && is_near_mask_value(x, 1e-2);
}

bool is_plain_mask_value(double x) { return is_near_mask_value(x, kPrintedPrecision); }

bool stands_apart(double mask, double rest) {
  constexpr double kGap = 16;
  return mask <= kHugeMask || rest * kGap < -mask;
}

bool holds_plain_mask(double min, double max) {
  return is_plain_mask_value(min) && max < -min / 2 && stands_apart(min, max);
}

double lowest_data_beside(double highest) {
  // Real data that large has a positive side too. Where all values are that low, such as a row of logarithms,
  // the highest ones are the data.
  constexpr double kHighestMask = -32;
  constexpr double kLopsided = 4;
  return std::min(kHighestMask, -kLopsided * std::abs(highest));
}

}  // namespace opcheck
