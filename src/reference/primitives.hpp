#pragma once

// The array primitives that every formula is made of. Free of the standard library's templates: the kernels
// built for each instruction set include this, and the linker would merge such code across them.

#include <cstdint>

#include "tensor/element_types.hpp"

namespace opcheck {

enum class Unary : unsigned char {
  negate,
  abs,
  floor,
  trunc,
  sqrt,
  rsqrt,
  exp,
  expm1,
  log,
  log1p,
  tanh,
  sigmoid,
  erf,
  erfc,
  sin,
  cos,
  atan,
};

enum class Binary : unsigned char {
  add,
  subtract,
  multiply,
  gate,  ///< a·b, but 0 where b is 0 even if a is infinite
  divide,
  power,
  maximum,  ///< NaN if either is
  less,     ///< Comparisons give 1 or 0
  equal,
};

enum class Reduction : unsigned char { sum, max, sum_of_magnitudes };

/// A binary floating-point format, or the integers if fraction_bits is 0.
struct Format {
  int fraction_bits;
  double min_normal;
  double max;
  bool has_infinity;
};

/// result[rows × columns] += a[rows × terms] · b, all row-major.
struct Product {
  void* result;
  void* magnitude;  ///< If not null, gains a lower bound of the sum of the terms' magnitudes
  const void* a;
  const void* b;
  bool b_transposed;  ///< b is [columns × terms], not [terms × columns]
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t terms;
};

/// Flat arrays of one kind of number. A number is plain bytes that may be copied, and all zero bytes are 0.
class Arithmetic {
 public:
  using Count = std::int64_t;

  [[nodiscard]] virtual Count width() const = 0;
  virtual void load(void* out, DType dtype, const void* in, Count stride, Count n) const = 0;

  /// Writes the nearest doubles, and into `rest`, if not null, what they leave over. That is infinite
  /// only for a finite number beyond the range of double.
  virtual void store(double* nearest, double* rest, const void* in, Count n) const = 0;

  virtual void round(const Format& format, void* values, Count n) const = 0;
  virtual void unary(Unary function, void* out, const void* x, Count n) const = 0;
  virtual void binary(Binary function, void* out, const void* a, const void* b, Count n) const = 0;
  virtual void select(void* out, const void* condition, const void* a, const void* b, Count n) const = 0;

  /// One result for each row.
  virtual void reduce(Reduction reduction, void* out, const void* x, Count rows, Count columns) const = 0;

  /// Running sums along each row. They start from the row's `carry`, which is left holding the last.
  virtual void scan(void* out, void* carry, const void* x, Count rows, Count columns) const = 0;

  virtual void multiply_add(const Product& product) const = 0;

 protected:
  Arithmetic() = default;
  ~Arithmetic() = default;
};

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
  double credit;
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

/// A hardware arithmetic. Errors are arrays of the same numbers as values.
class NativeArithmetic : public Arithmetic {
 public:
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
