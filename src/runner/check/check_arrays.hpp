#pragma once

#include <string_view>
#include <vector>

#include "opcheck/arrays.hpp"

namespace opcheck {

/// Checks the calls of an index as docs/dump-format.md defines it, but in memory: each tensor is described as
/// {"array": N}, its position in `arrays`. An array's name is what messages call it.
std::vector<Result> check_records(std::string_view index, const std::vector<Array>& arrays,
                                  const Options& options);

}  // namespace opcheck
