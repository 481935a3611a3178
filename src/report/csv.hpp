#pragma once

#include <string>
#include <string_view>

namespace opcheck {

/// Text as one cell of a CSV file, which a spreadsheet will neither split nor run.
std::string text_cell(std::string_view raw);

}  // namespace opcheck
