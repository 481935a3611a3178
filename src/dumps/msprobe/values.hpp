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

/// Such as "npu". dump.json has no device, so this opens a tensor's file. Empty if no file says.
std::string device_type_of(const Json& entry, const std::filesystem::path& index);

}  // namespace opcheck::msprobe
