#pragma once

#include <string>

#include "base/files.hpp"

namespace opcheck {

/// Where the only tensor of a .pt file was when it was saved, such as "npu:0". Its data is not read. An Error
/// gives the cause alone.
std::string saved_device(const MappedFile& file);

}  // namespace opcheck
