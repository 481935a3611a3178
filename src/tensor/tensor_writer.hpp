#pragma once

#include <string>

#include "tensor/tensor.hpp"

namespace opcheck {

/// The bytes of a safetensors file that holds this one tensor under `key`.
std::string safetensors_bytes(const std::string& key, const Tensor& tensor);

bool numpy_has(DType dtype);

/// The bytes of a .npy file. A dtype that NumPy lacks is widened to fp32.
std::string npy_bytes(const Tensor& tensor);

}  // namespace opcheck
