#pragma once

// Moving elements about without arithmetic. Whatever does not fit is an Error that gives the cause alone.

#include <vector>

#include "tensor/tensor.hpp"

namespace opcheck::atb {

/// Writes the elements of `source`, in row-major order, into a view of a tensor that is not yet shared.
void paste(Tensor window, const Tensor& source);

/// A row-major copy that paste() may write to.
Tensor copy_of(const Tensor& tensor);

Tensor joined(const std::vector<Tensor>& parts, Index axis);

/// A view of the row-major elements of `tensor`.
Tensor strided(const Tensor& tensor, const Shape& shape, const Shape& strides, Index offset);

/// As a matrix of that many rows.
Tensor as_rows(const Tensor& tensor, Index rows);

Shape integers_in(const Tensor& tensor);
Index only_integer(const Tensor& tensor);

/// The same, none of them negative.
Shape counts_in(const Tensor& tensor);
Index total_of(const Shape& counts);
Index largest_of(const Shape& counts);

Tensor tensor_of(const Shape& integers, Shape shape);

/// A [layer, sequence, token, width] cache, in which each sequence's share of the packed `tokens` ends at its
/// end.
Tensor with_new_tokens(const Tensor& cache, Index layer, const Tensor& tokens, const Shape& ends,
                       const Shape& lengths);

}  // namespace opcheck::atb
