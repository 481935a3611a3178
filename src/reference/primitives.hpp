#pragma once

// The array primitives that every formula is made of. Free of the standard library's templates: the kernels
// built for each instruction set include this, and the linker would merge such code across them.

#include <cstdint>

#include "tensor/element_types.hpp"
#include "tensor/number_format.hpp"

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

/// result[rows × columns] += a[rows × terms] · b, all row-major.
struct Product {
  void* result;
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

}  // namespace opcheck
