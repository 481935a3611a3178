#pragma once

// Number formats: which values exist, and which bits encode each. How elements lie in memory, or share a
// scale, is no part of a format. This header uses no templates of the standard library, because the kernels
// built for each instruction set include it.

#include <cstdint>

namespace opcheck {

/// The codes that a floating-point format reserves for infinity and NaN. The names are those of ml_dtypes.
enum class Specials : unsigned char {
  ieee,  ///< The largest exponent: infinity if the fraction is 0, and otherwise NaN
  fn,    ///< Finite: NaN has every bit of the exponent and the fraction set
  fnuz,  ///< Finite, with an unsigned zero: NaN has the code of -0
  none,  ///< Every code is a finite number
};

/// A binary floating-point format, or an integer format if it has no exponent bits.
struct Format {
  int bits = 0;
  bool is_signed = false;
  int exponent_bits = 0;
  int fraction_bits = 0;  ///< The stored bits of the significand. A float without any has no zero
  int bias = 0;
  Specials specials = Specials::none;

  // float_format() and integer_format() derive these. Rounding reads them, so a copy with other limits
  // describes values that are stored with a scale.
  double min_normal = 1;
  double lowest = 0;
  double max = 0;
  bool has_infinity = false;
};

/// For an exponent from -1022 to 1023.
constexpr double two_to_the(int exponent) {
  return __builtin_bit_cast(double, static_cast<std::uint64_t>(exponent + 1023) << 52U);
}

/// The value of the exponent and fraction bits of a finite number.
constexpr double decode_magnitude(const Format& format, std::uint64_t code) {
  const auto exponent = static_cast<int>(code >> format.fraction_bits);
  const double fraction =
      static_cast<double>(code & ((1ULL << format.fraction_bits) - 1)) * two_to_the(-format.fraction_bits);
  const bool is_subnormal = exponent == 0 && format.fraction_bits > 0;
  return is_subnormal ? fraction * two_to_the(1 - format.bias)
                      : (1 + fraction) * two_to_the(exponent - format.bias);
}

/// The exponent and fraction bits of the largest finite number.
constexpr std::uint64_t largest_finite_code(const Format& format) {
  const std::uint64_t all_ones = (1ULL << (format.exponent_bits + format.fraction_bits)) - 1;
  if (format.specials == Specials::ieee) return all_ones - (1ULL << format.fraction_bits);
  return format.specials == Specials::fn ? all_ones - 1 : all_ones;
}

/// It has a sign if the exponent and the fraction leave a bit for one.
constexpr Format float_format(int bits, int exponent_bits, int fraction_bits, int bias, Specials specials) {
  Format format{bits, bits > exponent_bits + fraction_bits, exponent_bits, fraction_bits, bias, specials};
  format.min_normal = two_to_the(fraction_bits > 0 ? 1 - bias : -bias);
  format.max = decode_magnitude(format, largest_finite_code(format));
  format.lowest = format.is_signed ? -format.max : decode_magnitude(format, 0);
  format.has_infinity = specials == Specials::ieee;
  return format;
}

/// Two's complement, if signed. With 64 bits, `max` is rounded up to a power of two.
constexpr Format integer_format(int bits, bool is_signed) {
  Format format{bits, is_signed};
  const double end = two_to_the(is_signed ? bits - 1 : bits);
  format.lowest = is_signed ? -end : 0;
  format.max = end - 1;
  return format;
}

/// The spacing of the format's values at x, which is 1 for integers.
double ulp(const Format& format, double x);

/// x rounded to nearest, ties to even. Beyond a float's range the result is infinite; without an infinity it
/// is NaN, and without that the largest value. Integers are not kept within their range.
double round_to(const Format& format, long double x);

/// The value of a float's code, which is in the low bits.
double decode_float(const Format& format, std::uint64_t code);

/// The code of a value that the format has, such as a result of round_to().
std::uint64_t encode_float(const Format& format, double value);

}  // namespace opcheck
