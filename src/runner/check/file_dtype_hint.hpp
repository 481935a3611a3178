#pragma once

#include <vector>

#include "dumps/call.hpp"

namespace opcheck {

/// Points to --file-dtype where a plain case's files look like 16-bit floats saved as fp32 or as integers.
void add_file_dtype_hint(const Call& call, std::vector<Result>& results);

}  // namespace opcheck
