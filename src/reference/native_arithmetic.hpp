#pragma once

// What the hardware's arithmetics add to the primitives: errors, the screen, and fused steps. Like
// primitives.hpp, it is free of the standard library's templates.

#include "reference/primitives.hpp"

namespace opcheck {

/// How far the steps of a sound kernel may be from exact. docs/verdicts.md derives these.
struct ErrorModel {
  DType dtype = DType::fp32;  ///< The arithmetic inside the kernel
  double roundoff = 0;        ///< u
  double min_normal = 0;      ///< Of that arithmetic; library functions may flush what is smaller
  double function = 0;        ///< Relative error of a library function, in u
  double exp_slope = 0;       ///< What exp(x) adds to that for each unit of |x|
  double sum_magnitude = 0;   ///< In u, of the sum of the terms' magnitudes
  double sum_growth = 0;      ///< In u, of √K times the largest partial sum
  double tensor_core = 0;     ///< In u, of K times the largest partial sum, for products of 16-bit matrices
  double serial_cap = 0;  ///< The most that a serial sum's own drift excuses, as a share of the magnitudes
  double storage = 0;     ///< In ULP, where sound kernels store a 16-bit value

  bool operator==(const ErrorModel&) const = default;
};

/// Values, and how far a sound kernel's may be from them.
struct Operand {
  const void* value;
  const void* error;
};

/// An output may differ from a value x with error e by ulps·ULP(x) + absolute + relative·|x| + credit·e.
struct Limits {
  Format format;
  bool exact;  ///< Instead, it must equal x rounded to the format
  double ulps;
  double absolute;
  double relative;
  double granted;
};

/// What the metrics are made from. x is an exact value and d the output's difference from it.
struct ErrorSums {
  double max_ulp = 0;
  double max_abs = 0;
  double max_rel = 0;
  double max_share = 0;
  double xx = 0;
  double xd = 0;
  double dd = 0;
};

struct Screening {
  ErrorSums cleared;
  std::int64_t doubtful = 0;
  bool finite = true;  ///< Whether every value, and every sum above, is
};

/// Where the elements along one axis lie, counted in elements.
struct Steps {
  std::int64_t stride;
  const std::int64_t* offsets;  ///< If not null, stands in for the stride
};

/// A matrix as a tensor stores it. Its lines are a product's rows, or else its columns.
struct Factor {
  const void* data;
  DType dtype;
  std::int64_t width;  ///< Of an element, in bytes
  Steps lines;
  Steps terms;
};

/// The terms of a product are added in blocks of this many.
constexpr std::int64_t kProductDepth = 256;

/// result[i][j] = Σ a(i, k)·b(j, k)
struct StoredProduct {
  void* result;
  void* sizes;  ///< Null, or like the result: what bounds the error of each sum from below. See Sizes
  Factor a;
  Factor b;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t terms;
  bool continues;   ///< The result and the sizes hold those of earlier terms
  void* workspace;  ///< rows × min(terms, kProductDepth) numbers, unless a's lines already are arrays of such
};

enum class Sizes : unsigned char {
  magnitudes,  ///< Σ|t|
  peaks,       ///< The largest of some of the partial sums, the whole among them
};

/// What a row of scores s became, as weights exp(s - peak).
struct Weights {
  std::int64_t peak_at;
  double peak;
  double total;
};

/// How a row of weights w passes slopes d back to its scores: as factor·w·(d - mean).
struct WeightSlopes {
  double factor;
  double mean;
  double relative_error;
  double mean_error;
};

/// Of terms t.
struct TermSums {
  double magnitudes;  ///< Σ|t|
  double squares;     ///< Σt²
};

/// A hardware arithmetic. Errors are arrays of the same numbers as values.
class NativeArithmetic : public Arithmetic {
 public:
  /// Row-major [lines × terms], and quick whichever axis is the contiguous one.
  virtual void load_matrix(void* out, const Factor& from, Count lines, Count terms) const = 0;

  /// Converts the factors on its way.
  virtual Sizes multiply(const StoredProduct& product) const = 0;

  /// The same for factors in this arithmetic's numbers.
  virtual Sizes multiply_sized(const Product& product, void* sizes, bool continues) const = 0;

  /// A row-major matrix of this arithmetic's numbers.
  [[nodiscard]] virtual Factor rows_at(const void* numbers, Count length) const = 0;

  /// In place, from scores x·scale + bias. `bias` may be null.
  virtual Weights weigh(void* x, double scale, const void* bias, Count n) const = 0;

  /// In place: `slopes` become those of the scores, and `weights` their errors.
  virtual void through_weights(void* slopes, void* weights, const WeightSlopes& row, Count n) const = 0;

  /// Of the terms a[i]·b[i].
  [[nodiscard]] virtual TermSums term_sums(const void* a, const void* b, Count n) const = 0;

  virtual void unary_error(Unary function, const ErrorModel& model, void* out, const void* y, Operand x,
                           Count n) const = 0;
  virtual void binary_error(Binary function, const ErrorModel& model, void* out, const void* y, Operand a,
                            Operand b, Count n) const = 0;

  /// out = x.error + factor·|x.value| + absolute. `out` may be x.error.
  virtual void widen(void* out, Operand x, double factor, double absolute, Count n) const = 0;

  /// out = x.error + ulps·ULP(x.value)
  virtual void widen_by_ulps(void* out, Operand x, const Format& format, double ulps, Count n) const = 0;

  [[nodiscard]] virtual bool all_finite(const void* x, Count n) const = 0;

  /// Writes the share of its limit that each output uses, or -1 where it is not plainly within it.
  virtual Screening screen(const Limits& limits, void* share, const void* got, Operand exact,
                           Count n) const = 0;

 protected:
  NativeArithmetic() = default;
  ~NativeArithmetic() = default;
};

}  // namespace opcheck
