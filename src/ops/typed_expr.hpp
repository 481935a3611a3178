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

  [[nodiscard]] TypedExpr contiguous() const;

  /// A tensor is rounded to `dtype`. A computed operand may be.
  [[nodiscard]] TypedExpr converted(DType dtype) const;

  /// A tensor's own, or else row-major.
  [[nodiscard]] Shape strides() const;

  /// What gathered() gives for a tensor, with offsets that were made from strides().
  [[nodiscard]] Expr at_offsets(std::vector<Shape> offsets) const;

  /// The elements numbered from 1 in row-major order. Whatever moves these about, or pads them with zeros,
  /// can then be done to the operand itself, by picked().
  [[nodiscard]] Tensor numbers() const;

  /// `moved` is a tensor that was made from numbers(), or what gathered() reads from one.
  [[nodiscard]] TypedExpr picked(const Expr& moved) const;

  /// A tensor of this dtype and shape, with one zero for all its elements.
  [[nodiscard]] Tensor outline() const;

 private:
  DType dtype_;
  std::optional<Tensor> tensor_;
};

}  // namespace opcheck
