#pragma once

#include <optional>

#include "reference/expr.hpp"

namespace opcheck {

/// An operand of a formula: an expression with the dtype that a kernel receives it in. It is either a tensor
/// of the call, or the result of another formula. Its views mean what a tensor's do, and cost nothing on a
/// tensor.
class TypedExpr : public Expr {
 public:
  TypedExpr(const Tensor& tensor);  // NOLINT(google-explicit-constructor)
  TypedExpr(const Expr& computed, DType dtype) : Expr(computed), dtype_(dtype) {}

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Index size() const { return element_count(shape()); }
  [[nodiscard]] Index extent(Index axis) const;

  /// Null for the result of another formula.
  [[nodiscard]] const Tensor* tensor() const { return tensor_ ? &*tensor_ : nullptr; }

  [[nodiscard]] TypedExpr permuted(const std::vector<int>& order) const;
  [[nodiscard]] TypedExpr transposed(Index a = -2, Index b = -1) const;
  [[nodiscard]] TypedExpr unsqueezed(Index axis) const;
  [[nodiscard]] TypedExpr expanded(const Shape& shape) const;
  [[nodiscard]] TypedExpr sliced(Index axis, Index start, Index count, Index step = 1) const;
  [[nodiscard]] TypedExpr reshaped(const Shape& shape) const;

  /// A tensor of this dtype and shape, with one zero for all its elements.
  [[nodiscard]] Tensor outline() const;

 private:
  DType dtype_;
  std::optional<Tensor> tensor_;
};

}  // namespace opcheck
