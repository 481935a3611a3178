#include "ops/typed_expr.hpp"

#include <numeric>

#include "ops/families.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck {

namespace {

Shape all_offsets(const std::vector<Shape>& offsets) {
  return std::accumulate(offsets.begin(), offsets.end(), Shape{0}, outer_sum);
}

}  // namespace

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
  if (outline().sliced(axis, start, count, step).shape() == shape() && step == 1) return *this;
  return {take(*this, axis, outer_sum({start}, merged_offsets({{count, step}}))), dtype_};
}

TypedExpr TypedExpr::reshaped(const Shape& shape) const {
  return tensor_ ? TypedExpr(tensor_->reshaped(shape)) : TypedExpr(reshape(*this, shape), dtype_);
}

TypedExpr TypedExpr::contiguous() const { return tensor_ ? TypedExpr(tensor_->contiguous()) : *this; }

TypedExpr TypedExpr::converted(DType dtype) const {
  if (tensor_) return tensor_->converted(dtype);
  return {holds(dtype, dtype_) ? Expr(*this) : stored(*this, dtype), dtype};
}

Shape TypedExpr::strides() const { return tensor_ ? tensor_->strides() : row_major_strides(shape()); }

Expr TypedExpr::at_offsets(std::vector<Shape> offsets) const {
  if (tensor_) return gathered(*tensor_, std::move(offsets));
  Shape result;
  for (const Shape& table : offsets) result.push_back(std::ssize(table));
  return take_flat(*this, all_offsets(offsets), result);
}

Tensor TypedExpr::numbers() const {
  Shape all(table_size(size()));
  std::iota(all.begin(), all.end(), 1);
  return Tensor::of_indices(shape(), all);
}

TypedExpr TypedExpr::picked(const Expr& moved) const {
  const Node& source = *moved.node();
  Shape table = source.offsets.empty() ? integers_of(source.tensor.value()) : all_offsets(source.offsets);
  bool in_order = std::ssize(table) == size();
  for (Index i = 0; i < std::ssize(table); ++i) {
    if (!source.offsets.empty()) table[i] = reinterpret_cast<const Index*>(source.tensor->data())[table[i]];
    in_order = --table[i] == i && in_order;
  }
  return in_order ? reshaped(moved.shape()) : TypedExpr(take_flat(*this, table, moved.shape()), dtype_);
}

}  // namespace opcheck
