#pragma once

#include <optional>

#include "tensor/tensor.hpp"

namespace opcheck {

/// The index of a NaN, or else of an infinity, or else of an element of about the largest magnitude. Nothing
/// for a tensor of integers or of floats narrower than 16 bits. It reads at the speed of memory.
std::optional<Shape> index_of_extreme(const Tensor& tensor);

}  // namespace opcheck
