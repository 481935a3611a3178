#include "report/table.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace opcheck {
namespace {

std::size_t width_of(std::string_view text) {
  std::size_t width = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\x1b') {
      i = std::min(text.find('m', i), text.size());
    } else if ((static_cast<unsigned char>(text[i]) & 0xc0U) != 0x80) {
      ++width;
    }
  }
  return width;
}

}  // namespace

std::string aligned(const Table& rows, std::string_view indent) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line(indent);
    for (std::size_t i = 0; i < row.size(); ++i)
      line += row[i] + std::string(widths[i] - width_of(row[i]) + 2, ' ');
    text += line.erase(line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

Table printable_cells(Table rows) {
  for (std::vector<std::string>& row : rows) {
    for (std::string& cell : row) cell = printable(cell);
  }
  return rows;
}

std::string coloured(Verdict verdict, const std::string& text, bool wanted) {
  constexpr std::array<const char*, 5> kCodes = {"\x1b[32m", "\x1b[1;33m", "\x1b[1;31m", "\x1b[2m",
                                                 "\x1b[1;35m"};
  return wanted ? kCodes.at(static_cast<std::size_t>(verdict)) + text + "\x1b[0m" : text;
}

}  // namespace opcheck
