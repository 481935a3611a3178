#pragma once

#include <string>
#include <vector>

namespace opcheck {

using Table = std::vector<std::vector<std::string>>;

/// Rows as lines, with the columns lined up. Colour codes take no room.
std::string aligned(const Table& rows, std::string_view indent = "");

}  // namespace opcheck
