#include "reference/integer_arithmetic.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "tensor/dtype.hpp"

namespace opcheck {
namespace integers {
namespace {

__extension__ using Int128 = __int128;

/// A number x as 2x if it is an integer, and otherwise as the odd number between 2·floor(x) and 2·ceil(x).
/// That keeps the order of numbers, except between two fractions.
using Doubled = Int128;

constexpr Doubled kLargest = Doubled{1} << 126U;
constexpr Doubled kUnknown = -kLargest - 1;

bool is_whole(Doubled x) { return (x & 1) == 0; }
Doubled in_range(Doubled x) { return x > -kLargest && x < kLargest ? x : kUnknown; }

/// Whether the sum and the order of two numbers follow from their codes.
bool are_comparable(Doubled a, Doubled b) { return a != kUnknown && b != kUnknown && is_whole(a & b); }

Doubled from_real(long double x) {
  if (!(std::abs(x) < 0x1p124L)) return kUnknown;
  const long double below = std::floor(x);
  return 2 * static_cast<Int128>(below) + (below != x ? 1 : 0);
}

Doubled negative(Doubled x) { return x == kUnknown ? x : -x; }
Doubled sum_of(Doubled a, Doubled b) { return are_comparable(a, b) ? in_range(a + b) : kUnknown; }

Doubled product_of(Doubled a, Doubled b) {
  Doubled product = 0;
  return !is_whole(a | b) || __builtin_mul_overflow(a, b / 2, &product) ? kUnknown : in_range(product);
}

Doubled quotient_of(Doubled a, Doubled b) {
  if (a == kUnknown || !is_whole(b) || b == 0) return kUnknown;
  if (b < 0) return quotient_of(-a, -b);
  if ((b & (b - 1)) == 0) {
    const auto low = static_cast<std::uint64_t>(b);
    const int shift =
        low != 0 ? std::countr_zero(low) : 64 + std::countr_zero(static_cast<std::uint64_t>(b >> 64U));
    return 2 * (a >> shift) + ((a & (b - 1)) != 0 ? 1 : 0);
  }
  const Int128 rest = a % b;
  return 2 * (a / b) + (rest > 0 ? 1 : rest < 0 ? -1 : 0);
}

Doubled power_of(Doubled base, Doubled exponent) {
  constexpr int kLargestExponent = 126;
  if (!is_whole(exponent | base) || exponent < 0 || exponent > 2 * kLargestExponent) return kUnknown;
  Doubled power = 2;
  for (; exponent > 0 && power != kUnknown; exponent -= 2) power = product_of(power, base);
  return power;
}

Doubled maximum_of(Doubled a, Doubled b) { return are_comparable(a, b) ? (a > b ? a : b) : kUnknown; }

Doubled function_of(Unary function, Doubled x) {
  if (x == kUnknown) return x;
  switch (function) {
    case Unary::negate: return -x;
    case Unary::abs: return x < 0 ? -x : x;
    case Unary::floor: return x - (x & 1);
    case Unary::trunc: return x < 0 ? x + (x & 1) : x - (x & 1);
    default: return kUnknown;
  }
}

const Doubled* numbers(const void* array) { return static_cast<const Doubled*>(array); }
Doubled* numbers(void* array) { return static_cast<Doubled*>(array); }

class IntegerArithmetic final : public Arithmetic {
 public:
  [[nodiscard]] Count width() const override { return sizeof(Doubled); }

  void load(void* out, DType dtype, const void* in, Count stride, Count n) const override {
    const auto* next = static_cast<const char*>(in);
    const Count step = stride * size_of(dtype);
    const bool is_small = !is_float(dtype) && dtype != DType::uint64;
    for (Count i = 0; i < n; ++i) {
      std::int64_t whole = 0;
      if (dtype == DType::int64) {
        std::memcpy(&whole, next + i * step, sizeof whole);
      } else if (is_small) {
        whole = static_cast<std::int64_t>(read_element(dtype, next + i * step));
      }
      numbers(out)[i] = is_small ? 2 * Doubled{whole} : from_real(read_element(dtype, next + i * step));
    }
  }

  void store(double* nearest, double* rest, const void* in, Count n) const override {
    constexpr Doubled kTwoDoublesHold = Doubled{1} << 100U;
    for (Count i = 0; i < n; ++i) {
      const Doubled x = numbers(in)[i];
      if (const auto small = static_cast<std::int64_t>(x >> 1U); rest == nullptr && 2 * Doubled{small} == x) {
        nearest[i] = static_cast<double>(small);
        continue;
      }
      const bool is_known = is_whole(x) && x > -kTwoDoublesHold && x < kTwoDoublesHold;
      const Doubled whole = x / 2;
      nearest[i] = is_known ? static_cast<double>(whole) : std::numeric_limits<double>::quiet_NaN();
      if (rest != nullptr)
        rest[i] = is_known ? static_cast<double>(whole - static_cast<Int128>(nearest[i])) : 0;
    }
  }

  void round(const Format& /*format*/, void* values, Count n) const override {
    for (Count i = 0; i < n; ++i) numbers(values)[i] = kUnknown;
  }

  void unary(Unary function, void* out, const void* x, Count n) const override {
    for (Count i = 0; i < n; ++i) numbers(out)[i] = function_of(function, numbers(x)[i]);
  }

  void binary(Binary function, void* out, const void* a, const void* b, Count n) const override {
    const auto each = [&](auto f) {
      for (Count i = 0; i < n; ++i) numbers(out)[i] = f(numbers(a)[i], numbers(b)[i]);
    };
    const auto truth = [](Doubled x, Doubled y, bool holds) {
      return are_comparable(x, y) ? Doubled{holds ? 2 : 0} : kUnknown;
    };
    switch (function) {
      case Binary::add: return each([](Doubled x, Doubled y) { return sum_of(x, y); });
      case Binary::subtract: return each([](Doubled x, Doubled y) { return sum_of(x, negative(y)); });
      case Binary::multiply:
      case Binary::gate: return each([](Doubled x, Doubled y) { return product_of(x, y); });
      case Binary::divide: return each([](Doubled x, Doubled y) { return quotient_of(x, y); });
      case Binary::power: return each(power_of);
      case Binary::maximum: return each(maximum_of);
      case Binary::less: return each([&](Doubled x, Doubled y) { return truth(x, y, x < y); });
      case Binary::equal: return each([&](Doubled x, Doubled y) { return truth(x, y, x == y); });
    }
  }

  void select(void* out, const void* condition, const void* a, const void* b, Count n) const override {
    for (Count i = 0; i < n; ++i) {
      const Doubled test = numbers(condition)[i];
      numbers(out)[i] = test == kUnknown ? test : numbers(test != 0 ? a : b)[i];
    }
  }

  void reduce(Reduction reduction, void* out, const void* x, Count rows, Count columns) const override {
    for (Count row = 0; row < rows; ++row) {
      const Doubled* terms = numbers(x) + row * columns;
      Doubled total = reduction != Reduction::max ? 0 : columns > 0 ? terms[0] : kUnknown;
      for (Count i = 0; i < columns; ++i) {
        const Doubled term =
            reduction == Reduction::sum_of_magnitudes ? function_of(Unary::abs, terms[i]) : terms[i];
        total = reduction == Reduction::max ? maximum_of(total, term) : sum_of(total, term);
      }
      numbers(out)[row] = total;
    }
  }

  void scan(void* out, void* carry, const void* x, Count rows, Count columns) const override {
    for (Count i = 0; i < rows * columns; ++i) {
      Doubled& total = numbers(carry)[i / columns];
      numbers(out)[i] = total = sum_of(total, numbers(x)[i]);
    }
  }

  void multiply_add(const Product& p) const override {
    for (Count at = 0; at < p.rows * p.columns; ++at) {
      const Doubled* row = numbers(p.a) + at / p.columns * p.terms;
      const Doubled* column = numbers(p.b) + at % p.columns * (p.b_transposed ? p.terms : 1);
      Doubled& total = numbers(p.result)[at];
      for (Count k = 0; k < p.terms; ++k)
        total = sum_of(total, product_of(row[k], column[p.b_transposed ? k : k * p.columns]));
    }
  }
};

}  // namespace
}  // namespace integers

const Arithmetic& integer_arithmetic() {
  static const integers::IntegerArithmetic arithmetic;
  return arithmetic;
}

}  // namespace opcheck
