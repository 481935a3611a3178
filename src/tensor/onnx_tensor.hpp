#pragma once

// ONNX's TensorProto, as in the input_0.pb of its test data. Errors give the cause alone.

#include "tensor/tensor_file.hpp"

namespace opcheck {

/// The dtype for one of ONNX's type codes. Unsupported if there is none.
DType onnx_dtype(Index code);

/// Whether these bytes are a message that has an element type where a TensorProto has.
bool is_onnx_tensor(std::string_view bytes);

NamedTensor parse_onnx_tensor(const MappedFile& file);

}  // namespace opcheck
