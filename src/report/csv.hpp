#pragma once

#include <string>
#include <string_view>

#include "report/table.hpp"

namespace opcheck {

/// Text as one cell of a CSV file, which a spreadsheet will neither split nor run.
std::string text_cell(std::string_view raw);

/// Cells that are wholly a number stay numbers.
std::string csv_table(const Table& table);

}  // namespace opcheck
