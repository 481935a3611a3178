#include "report/brief.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace opcheck {

std::string how_many(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string first_rows(Table rows, std::size_t most, bool everything) {
  const std::size_t left_out = everything || rows.size() <= most ? 0 : rows.size() - most;
  rows.resize(rows.size() - left_out);
  for (std::vector<std::string>& row : rows) {
    for (std::string& cell : row) cell = printable(cell);
  }
  return aligned(rows, "  ") + (left_out == 0 ? "" : fmt::format("  and {} more; -v lists them\n", left_out));
}

std::string folded_facts(const Table& facts) {
  constexpr std::size_t kWidth = 98;
  Table rows;
  for (const std::vector<std::string>& fact : facts) {
    rows.push_back({fact.at(0), ""});
    for (const std::string& word : split(fact.at(1), ' ')) {
      if (!rows.back()[1].empty() && rows.back()[1].size() + word.size() >= kWidth) rows.push_back({"", ""});
      rows.back()[1] += rows.back()[1].empty() ? word : fmt::format(" {}", word);
    }
  }
  return first_rows(rows, 0, true);
}

}  // namespace opcheck
