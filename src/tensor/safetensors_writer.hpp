#pragma once

#include <string>

#include "tensor/tensor.hpp"

namespace opcheck {

/// The bytes of a safetensors file that holds this one tensor under `key`.
std::string safetensors_bytes(const std::string& key, const Tensor& tensor);

}  // namespace opcheck
