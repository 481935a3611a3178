#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace opcheck {

/// The trimmed cells of one line of a CSV file, which may be quoted. No cell that opcheck reads spans lines.
std::vector<std::string> csv_cells(std::string_view line, char separator = ',');

}  // namespace opcheck
