#pragma once

// Tensors that were saved in another dtype than their own.

#include "tensor/tensor.hpp"

namespace opcheck {

/// The same memory, read as another dtype of the same width.
Tensor reinterpreted(const Tensor& bits, DType dtype);

/// An fp32 tensor as `dtype`, if that changes no value. Any other tensor is returned as it is.
Tensor narrowed_if_exact(const Tensor& wide, DType dtype);

/// The same values in `dtype`. An Error, with the cause alone, if it does not hold one of them.
Tensor converted_exactly(const Tensor& tensor, DType dtype);

}  // namespace opcheck
