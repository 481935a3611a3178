#include "tensor/number_format.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace opcheck {
namespace {

/// The bit above the exponent, which is the sign if the format has one.
std::uint64_t sign_bit(const Format& format) { return 1ULL << (format.exponent_bits + format.fraction_bits); }

}  // namespace

double ulp(const Format& format, double x) {
  if (format.exponent_bits == 0) return 1;
  constexpr std::uint64_t kExponentBits = 0x7ffULL << 52U;
  const auto power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) & kExponentBits);
  return std::clamp(power, format.min_normal, 0x1p1023) * two_to_the(-format.fraction_bits);
}

double round_to(const Format& format, long double x) {
  const long double step = ulp(format, static_cast<double>(x));
  const auto rounded = static_cast<double>(std::rint(x / step) * step);
  if (format.exponent_bits == 0) return rounded;
  if (std::abs(rounded) > format.max) {
    if (format.has_infinity) return std::copysign(HUGE_VAL, rounded);
    return format.specials == Specials::none ? std::clamp(rounded, format.lowest, format.max) : NAN;
  }
  // An unsigned format is one for scales, which are above zero.
  if (!format.is_signed) return x > 0 ? std::max(rounded, format.lowest) : NAN;
  return rounded == 0 && format.specials == Specials::fnuz ? 0 : rounded;
}

double decode_float(const Format& format, std::uint64_t code) {
  if (format.specials == Specials::fnuz && code == sign_bit(format)) return NAN;
  const std::uint64_t magnitude = code & (sign_bit(format) - 1);
  const std::uint64_t largest = largest_finite_code(format);
  const double value = magnitude <= largest                              ? decode_magnitude(format, magnitude)
                       : format.has_infinity && magnitude == largest + 1 ? HUGE_VAL
                                                                         : NAN;
  return code == magnitude ? value : -value;
}

std::uint64_t encode_float(const Format& format, double value) {
  if (std::isnan(value)) return format.specials == Specials::fnuz ? sign_bit(format) : sign_bit(format) - 1;
  const std::uint64_t sign = std::signbit(value) ? sign_bit(format) : 0;
  if (std::isinf(value)) return sign | (largest_finite_code(format) + 1);
  const int exponent = std::ilogb(std::max(std::abs(value), format.min_normal));
  const auto significand = static_cast<std::uint64_t>(std::abs(value) / ulp(format, value));
  // The leading 1 of a normal number's significand carries into the exponent. A subnormal number has none.
  const std::uint64_t biased = static_cast<std::uint64_t>(exponent + format.bias) << format.fraction_bits;
  return sign | (biased + significand - (1ULL << format.fraction_bits));
}

}  // namespace opcheck
