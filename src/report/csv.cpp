#include "report/csv.hpp"

#include "base/text.hpp"

namespace opcheck {

/// A spreadsheet would run text that starts like a formula; an apostrophe keeps it text.
std::string text_cell(std::string_view raw) {
  std::string text = printable(raw);
  const std::string_view start = trimmed(text).substr(0, 1);
  if (start.find_first_of("=+-@") != std::string::npos) text.insert(text.begin(), '\'');
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + "\"";
}

void CsvWriter::row(std::vector<std::string> cells) const {
  for (std::string& cell : cells) {
    const bool number = parse_real(cell) && cell.find_first_not_of("0123456789+-.e") == std::string::npos;
    if (!number) cell = text_cell(cell);
  }
  escaped_row(cells);
}

void CsvWriter::rows(Table table) const {
  for (std::vector<std::string>& cells : table) row(std::move(cells));
}

void CsvWriter::escaped_row(const std::vector<std::string>& cells) const { sink_(join(cells, ",") + "\r\n"); }

}  // namespace opcheck
