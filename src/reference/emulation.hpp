#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <vector>

#include "reference/expr.hpp"
#include "reference/native_arithmetic.hpp"

namespace opcheck {

/// What a kernel does to a value that it keeps in a narrow format.
struct Rounding {
  enum class Mode : unsigned char {
    nearest,
    toward_zero,
    flush,  ///< Only subnormal values change: to 0
    limit,  ///< Only values beyond the range change: to infinity
  };

  Format format;
  Mode mode = Mode::nearest;
};

/// A running sum that is rounded after each `block` terms.
struct Accumulator {
  Format format;
  Index block = 1;
  bool rounds_terms = false;  ///< As without a fused multiply-add
  bool flushes = false;       ///< A subnormal sum becomes 0
};

/// fp64 arithmetic, with further steps that lose what faulty kernels lose. A formula that holds such steps
/// can be computed only in the Emulation that made them, and without errors.
class Emulation final : public Arithmetic {
 public:
  explicit Emulation(const NativeArithmetic& fp64) : fp64_(fp64) {}

  Expr rounded(const Expr& x, const Rounding& rounding);

  /// `sum` is a reduction, or a combination, which has no blocks; or else a scan or a matrix product, and
  /// then all of those are affected. A formula has one kind of accumulator.
  Expr accumulated(const Expr& sum, const Accumulator& accumulator);

  /// Adds a product of doubles to its result, in a device's way.
  using Multiplier = std::function<void(const Product&)>;

  /// From now on, this computes all matrix products.
  void multiply_with(Multiplier multiplier) { multiplier_ = std::move(multiplier); }

  /// A product that gives a multiplier all its terms at once, and whose sum begins with `start`.
  static Expr multiplied(const Expr& product, const std::optional<Expr>& start);

  /// A measure of the time spent so far that depends on shapes alone: about one unit for each number.
  [[nodiscard]] Count work() const { return work_; }

  /// Whether rounding to nearest has made a finite value infinite.
  [[nodiscard]] bool overflowed() const { return overflowed_; }

  [[nodiscard]] Count width() const override { return sizeof(double); }
  void load(void* out, DType dtype, const void* in, Count stride, Count n) const override;
  void store(double* nearest, double* rest, const void* in, Count n) const override;
  void round(const Format& format, void* values, Count n) const override;
  void unary(Unary function, void* out, const void* x, Count n) const override;
  void binary(Binary function, void* out, const void* a, const void* b, Count n) const override;
  void select(void* out, const void* condition, const void* a, const void* b, Count n) const override;
  void reduce(Reduction reduction, void* out, const void* x, Count rows, Count columns) const override;
  void scan(void* out, void* carry, const void* x, Count rows, Count columns) const override;
  void multiply_add(const Product& product) const override;

 private:
  template <class Term, class Seen>
  void add_up(double* totals, Count count, Count terms, Term term, Seen seen) const;

  const NativeArithmetic& fp64_;
  std::vector<Rounding> roundings_;
  Accumulator accumulator_{};
  Multiplier multiplier_;
  bool narrow_scans_ = false;
  bool narrow_products_ = false;
  mutable std::atomic<Count> work_ = 0;
  mutable std::atomic<bool> overflowed_ = false;
};

}  // namespace opcheck
