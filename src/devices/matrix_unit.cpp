#include "devices/matrix_unit.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "devices/rounding.hpp"

namespace opcheck {
namespace {

using Method = MatrixUnit::Method;

/// The fraction bits to which AMD's units align the sum of a step's products.
constexpr int kProductSumBits = 31;

/// A factor, and the power of two that its exponent field stands for. A subnormal has its format's lowest.
struct UnitFactor {
  double value = 0;
  double power = 0;
};

/// Rows or columns of factors, each filled up with zeros to whole steps.
class FactorLines {
 public:
  FactorLines(const MatrixUnit& unit, DType dtype, const double* values, Index lines, Index terms)
      : length_(divide_up(terms, unit.products) * unit.products), factors_(lines * length_) {
    // These halves are steps of the fp16 unit, in which no fp8 value with four exponent bits is subnormal.
    const double least = format_of(unit.method == Method::aligned_halves ? DType::fp16 : dtype).min_normal;
    for (Index line = 0; line < lines; ++line) {
      for (Index k = 0; k < terms; ++k) {
        const double x = values[line * terms + k];
        if (x == 0 || (unit.flushes && std::abs(x) < least)) continue;
        factors_[line * length_ + k] = {x, std::max(leading_power(x), least)};
        finite_ = finite_ && std::isfinite(x);
      }
    }
  }

  [[nodiscard]] std::span<const UnitFactor> operator[](Index line) const {
    return std::span(factors_).subspan(line * length_, length_);
  }
  [[nodiscard]] bool is_finite() const { return finite_; }

 private:
  Index length_;
  std::vector<UnitFactor> factors_;
  bool finite_ = true;
};

/// A sum of terms that were truncated to one grid, and the largest power among them, which set that grid.
struct AlignedSum {
  double sum = 0;
  double power = 0;
};

double floored(double x, double grid) { return x == 0 ? 0 : std::floor(x / grid) * grid; }

class UnitSteps {
 public:
  explicit UnitSteps(const MatrixUnit& unit) : unit_(unit), format_(format_of(unit.result)) {}

  [[nodiscard]] double dot(std::span<const UnitFactor> a, std::span<const UnitFactor> b, double start,
                           bool is_finite) const {
    double promoted = 0;
    double sum = start;
    for (Index first = 0; first < std::ssize(a); first += unit_.products) {
      if (unit_.promotion > 0 && first > 0 && first % unit_.promotion == 0) {
        promoted = nearest(promoted + sum);
        sum = 0;
      }
      const bool is_special =
          !std::isfinite(sum) || (!is_finite && !std::isfinite(exact(&a[first], &b[first])));
      sum = is_special ? sum + exact(&a[first], &b[first]) : step(&a[first], &b[first], sum);
    }
    return nearest(promoted + sum);
  }

 private:
  [[nodiscard]] double step(const UnitFactor* a, const UnitFactor* b, double sum) const {
    const auto all = [](int) { return true; };
    switch (unit_.method) {
      case Method::rounded: return nearest(sum + exact(a, b));
      case Method::pairwise: return nearest(sum + pairwise(a, b, unit_.products));
      case Method::aligned: return result_of(aligned(a, b, sum, all));
      case Method::aligned_halves: {
        const double half = result_of(aligned(a, b, 0, [](int k) { return k % 4 < 2; }));
        if (!std::isfinite(half)) return sum + half;
        return nearest(sum + result_of(aligned(a, b, half, [](int k) { return k % 4 >= 2; })));
      }
      case Method::products_first: return added_to(sum, aligned(a, b, 0, all));
      case Method::products_first_halves: break;
    }
    const AlignedSum even = aligned(a, b, 0, [](int k) { return k % 2 == 0; });
    const AlignedSum odd = aligned(a, b, 0, [](int k) { return k % 2 == 1; });
    const double power = std::max(even.power, odd.power);
    return added_to(sum, {floored(even.sum, grid_below(power)) + floored(odd.sum, grid_below(power)), power});
  }

  [[nodiscard]] double exact(const UnitFactor* a, const UnitFactor* b) const {
    double sum = 0;
    for (int k = 0; k < unit_.products; ++k) sum += a[k].value * b[k].value;
    return sum;
  }

  [[nodiscard]] double pairwise(const UnitFactor* a, const UnitFactor* b, int count) const {
    if (count == 1) return nearest(a->value * b->value);
    const int half = count / 2;
    return nearest(pairwise(a, b, half) + pairwise(a + half, b + half, count - half));
  }

  /// Products are not normalised, so the power of one is the product of its factors' powers.
  template <class Chosen>
  [[nodiscard]] AlignedSum aligned(const UnitFactor* a, const UnitFactor* b, double sum,
                                   Chosen chosen) const {
    double power = power_of(sum);
    for (int k = 0; k < unit_.products; ++k) {
      if (chosen(k)) power = std::max(power, a[k].power * b[k].power);
    }
    if (power == 0) return {};
    const double scale = 1 / grid_below(power);
    auto total = static_cast<std::int64_t>(sum * scale);
    for (int k = 0; k < unit_.products; ++k) {
      if (chosen(k)) total += static_cast<std::int64_t>(a[k].value * b[k].value * scale);
    }
    return {static_cast<double>(total) * grid_below(power), power};
  }

  [[nodiscard]] double added_to(double sum, const AlignedSum& products) const {
    const double power = std::max(products.power, power_of(sum));
    return nearest(floored(products.sum, power * two_to_the(-kProductSumBits)) +
                   floored(sum, grid_below(power)));
  }

  [[nodiscard]] double power_of(double sum) const {
    return sum == 0 ? 0 : std::max(leading_power(sum), format_.min_normal);
  }

  [[nodiscard]] double grid_below(double power) const { return power * two_to_the(-unit_.alignment_bits); }

  [[nodiscard]] double result_of(const AlignedSum& step) const {
    if (unit_.result != DType::fp32) return nearest(step.sum);
    return rounded_to_bits(step.sum, unit_.result_bits, format_, RoundingDirection::toward_zero);
  }

  [[nodiscard]] double nearest(double x) const {
    const double rounded = rounded_to_nearest(x, format_);
    return unit_.flushes && std::abs(rounded) < format_.min_normal ? 0 : rounded;
  }

  const MatrixUnit& unit_;
  const Format& format_;
};

/// Each step's factors three times over, with the low part at `low_pass` and the high part at the others.
std::vector<double> in_three_passes(std::span<const double> factors, Index terms, int step, int bits,
                                    int low_pass) {
  const Format& fp32 = format_of(DType::fp32);
  const Index length = 3 * divide_up(terms, step) * step;
  std::vector<double> parts(std::ssize(factors) / terms * length);
  for (Index i = 0; i < std::ssize(factors); ++i) {
    const double x = factors[i];
    const double high = rounded_to_bits(x, bits, fp32, RoundingDirection::toward_zero);
    const double low =
        std::isfinite(x) ? rounded_to_bits(x - high, bits, fp32, RoundingDirection::nearest_away) : 0;
    const Index k = i % terms;
    for (int pass = 0; pass < 3; ++pass)
      parts[i / terms * length + (k / step * 3 + pass) * step + k % step] = pass == low_pass ? low : high;
  }
  return parts;
}

}  // namespace

std::vector<double> columns_of(const Product& product) {
  const auto* b = static_cast<const double*>(product.b);
  if (product.b_transposed) return {b, b + product.columns * product.terms};
  std::vector<double> columns(product.columns * product.terms);
  for (Index k = 0; k < product.terms; ++k) {
    for (Index j = 0; j < product.columns; ++j) columns[j * product.terms + k] = b[k * product.columns + j];
  }
  return columns;
}

void multiply_add(const MatrixUnit& unit, DType a_dtype, DType b_dtype, const Product& product) {
  const FactorLines rows(unit, a_dtype, static_cast<const double*>(product.a), product.rows, product.terms);
  const FactorLines columns(unit, b_dtype, columns_of(product).data(), product.columns, product.terms);
  const bool is_finite = rows.is_finite() && columns.is_finite();
  const UnitSteps steps(unit);
  auto* result = static_cast<double*>(product.result);
  for (Index j = 0; j < product.columns; ++j) {
    for (Index i = 0; i < product.rows; ++i) {
      double& sum = result[i * product.columns + j];
      sum = steps.dot(rows[i], columns[j], sum, is_finite);
    }
  }
}

void multiply_add_in_three(const MatrixUnit& unit, int bits, const Product& product) {
  if (product.terms == 0) return;
  const std::span a(static_cast<const double*>(product.a), product.rows * product.terms);
  const std::vector<double> rows = in_three_passes(a, product.terms, unit.products, bits, 0);
  const std::vector<double> columns =
      in_three_passes(columns_of(product), product.terms, unit.products, bits, 1);
  multiply_add(unit, DType::fp32, DType::fp32,
               {product.result, rows.data(), columns.data(), true, product.rows, product.columns,
                std::ssize(rows) / product.rows});
}

}  // namespace opcheck
