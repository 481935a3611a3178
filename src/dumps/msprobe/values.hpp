#pragma once

// The values in msProbe's entries.

#include <filesystem>
#include <optional>

#include "base/json.hpp"
#include "dumps/call.hpp"
#include "tensor/retype.hpp"

namespace opcheck::msprobe {

bool is_tensor(const Json& value);

/// The tensor that an entry of `index` describes. Loading checks the file against that description.
TensorSource tensor_source(const Json& tensor, const std::filesystem::path& index);

/// Nothing for a value that no attribute can be, such as a slice.
std::optional<Attribute> attribute_of(const Json& value);

}  // namespace opcheck::msprobe
