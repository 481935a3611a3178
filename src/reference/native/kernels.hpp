#pragma once

#include "reference/native/simd.hpp"

namespace opcheck::OPCHECK_ISA {

/// T is float or double. Each file of this folder defines and instantiates one group of members.
template <class T>
class Kernels final : public NativeArithmetic {
 public:
  // values.cpp
  [[nodiscard]] Count width() const override;
  void load(void* out, DType dtype, const void* in, Count stride, Count n) const override;
  void store(double* nearest, double* rest, const void* in, Count n) const override;
  void round(const Format& format, void* values, Count n) const override;
  void unary(Unary function, void* out, const void* x, Count n) const override;
  void binary(Binary function, void* out, const void* a, const void* b, Count n) const override;
  void select(void* out, const void* condition, const void* a, const void* b, Count n) const override;
  void reduce(Reduction reduction, void* out, const void* x, Count rows, Count columns) const override;
  void scan(void* out, void* carry, const void* x, Count rows, Count columns) const override;
  [[nodiscard]] bool all_finite(const void* x, Count n) const override;

  // product.cpp
  void multiply_add(const Product& product) const override;
  Sizes multiply(const StoredProduct& product) const override;
  Sizes multiply_sized(const Product& product, void* sizes, bool continues) const override;
  [[nodiscard]] Factor rows_at(const void* numbers, Count length) const override;
  void load_matrix(void* out, const Factor& from, Count lines, Count terms) const override;

  // weights.cpp
  Weights weigh(void* x, double scale, const void* bias, Count n) const override;
  void through_weights(void* slopes, void* weights, const WeightSlopes& row, Count n) const override;
  [[nodiscard]] TermSums term_sums(const void* a, const void* b, Count n) const override;

  // errors.cpp
  void unary_error(Unary function, const ErrorModel& model, void* out, const void* y, Operand x,
                   Count n) const override;
  void binary_error(Binary function, const ErrorModel& model, void* out, const void* y, Operand a, Operand b,
                    Count n) const override;
  void widen(void* out, Operand x, double factor, double absolute, Count n) const override;
  void widen_by_ulps(void* out, Operand x, const Format& format, double ulps, Count n) const override;

  // screen.cpp
  Screening screen(const Limits& limits, void* share, const void* got, Operand exact, Count n) const override;
};

}  // namespace opcheck::OPCHECK_ISA
