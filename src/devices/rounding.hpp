#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "tensor/number_format.hpp"

namespace opcheck {

enum class RoundingDirection : unsigned char { nearest_even, nearest_away, nearest_zero, toward_zero };

/// The largest power of two that is at most |x|. It is 0 for 0.
inline double leading_power(double x) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) & (0x7ffULL << 52U));
}

/// x with `bits` fraction bits, in the range of `format`.
inline double rounded_to_bits(double x, int bits, const Format& format, RoundingDirection direction) {
  if (!std::isfinite(x)) return x;
  const double step = std::max(leading_power(x), format.min_normal) * two_to_the(-bits);
  const double steps = std::abs(x) / step;
  const auto whole = static_cast<std::int64_t>(steps);
  const double rest = steps - static_cast<double>(whole);
  const bool tie_goes_up = direction == RoundingDirection::nearest_away ||
                           (direction == RoundingDirection::nearest_even && whole % 2 == 1);
  const bool goes_up =
      direction != RoundingDirection::toward_zero && (rest > 0.5 || (rest == 0.5 && tie_goes_up));
  const double magnitude = static_cast<double>(whole + (goes_up ? 1 : 0)) * step;
  return std::copysign(magnitude > format.max ? HUGE_VAL : magnitude, x);
}

inline double rounded_to_nearest(double x, const Format& format) {
  return rounded_to_bits(x, format.fraction_bits, format, RoundingDirection::nearest_even);
}

}  // namespace opcheck
