#pragma once

#include <string>

#include "base/memory.hpp"
#include "tensor/tensor.hpp"

namespace opcheck {

/// The bytes of a safetensors file that holds this one tensor under `key`. Elements of fewer than 8 bits are
/// saved as uint8.
memory::String safetensors_bytes(const std::string& key, const Tensor& tensor);

bool numpy_has(DType dtype);

/// The bytes of a .npy file. A dtype that NumPy lacks is widened to fp32 or int8.
memory::String npy_bytes(const Tensor& tensor);

}  // namespace opcheck
