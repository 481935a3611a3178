#pragma once

#include <string>
#include <string_view>

#include "report/sink.hpp"
#include "report/table.hpp"

namespace opcheck {

/// Text as one cell of a CSV file, which a spreadsheet will neither split nor run.
std::string text_cell(std::string_view raw);

class CsvWriter {
 public:
  explicit CsvWriter(Sink sink) : sink_(std::move(sink)) {}

  /// Cells that are wholly a number stay numbers, and the others go through text_cell().
  void row(std::vector<std::string> cells) const;
  void rows(Table table) const;

  /// For a caller that knows which cells are text, and has put those through text_cell().
  void escaped_row(const std::vector<std::string>& cells) const;

 private:
  Sink sink_;
};

}  // namespace opcheck
