#pragma once

#include <vector>

#include "dumps/call.hpp"

namespace opcheck {

/// For each call, the first one with the same operator, direction, attributes, dtypes and shapes, or null
/// if it is that itself.
std::vector<const Call*> find_repeats(const std::vector<const Call*>& calls);

}  // namespace opcheck
