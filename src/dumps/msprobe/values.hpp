#pragma once

// The values in msProbe's entries.

#include <filesystem>
#include <optional>

#include "base/json.hpp"
#include "dumps/call.hpp"

namespace opcheck::msprobe {

/// An fp32 tensor as `dtype`, if that changes no value. Any other tensor is returned as it is.
Tensor narrowed_if_exact(const Tensor& wide, DType dtype);

bool is_tensor(const Json& value);

/// The tensor that an entry of `index` describes. Loading checks the file against that description.
TensorSource tensor_source(const Json& tensor, const std::filesystem::path& index);

/// Nothing for a value that no attribute can be, such as a slice.
std::optional<Attribute> attribute_of(const Json& value);

}  // namespace opcheck::msprobe
