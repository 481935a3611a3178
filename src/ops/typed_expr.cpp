#include "ops/typed_expr.hpp"

#include <numeric>

namespace opcheck {

// For a computed operand, the outline's own view checks the arguments and gives the new shape.

TypedExpr::TypedExpr(const Tensor& tensor) : Expr(tensor), dtype_(tensor.dtype()), tensor_(tensor) {}

Tensor TypedExpr::outline() const { return Tensor::scalar(dtype_, 0).expanded(shape()); }

Index TypedExpr::extent(Index axis) const { return (tensor_ ? *tensor_ : outline()).extent(axis); }

TypedExpr TypedExpr::permuted(const std::vector<int>& order) const {
  return tensor_ ? TypedExpr(tensor_->permuted(order)) : TypedExpr(permute(*this, order), dtype_);
}

TypedExpr TypedExpr::transposed(Index a, Index b) const {
  if (tensor_) return tensor_->transposed(a, b);
  std::vector<int> order(rank());
  std::iota(order.begin(), order.end(), 0);
  if (rank() > 0) std::swap(order[normalize_axis(a, rank())], order[normalize_axis(b, rank())]);
  return permuted(order);
}

TypedExpr TypedExpr::unsqueezed(Index axis) const {
  return tensor_ ? TypedExpr(tensor_->unsqueezed(axis)) : reshaped(outline().unsqueezed(axis).shape());
}

TypedExpr TypedExpr::expanded(const Shape& shape) const {
  return tensor_ ? TypedExpr(tensor_->expanded(shape)) : TypedExpr(broadcast(*this, shape), dtype_);
}

TypedExpr TypedExpr::sliced(Index axis, Index start, Index count, Index step) const {
  if (tensor_) return tensor_->sliced(axis, start, count, step);
  return {take(*this, axis, outer_sum({start}, merged_offsets({{count, step}}))), dtype_};
}

TypedExpr TypedExpr::reshaped(const Shape& shape) const {
  return tensor_ ? TypedExpr(tensor_->reshaped(shape)) : TypedExpr(reshape(*this, shape), dtype_);
}

}  // namespace opcheck
