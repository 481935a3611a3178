#pragma once

#include "tensor/tensor.hpp"

namespace opcheck::native {

/// The tensor of this shape and these strides, from a flat one that holds its elements in memory order:
/// expanded axes once, and no gaps. An Error if the numbers of elements differ.
Tensor laid_out(const Tensor& flat, const Shape& shape, const Shape& strides);

}  // namespace opcheck::native
