#include "report/text_layout.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/text.hpp"

namespace opcheck {
namespace {

std::vector<std::string> lines_of(const std::string& text, std::size_t width) {
  std::vector<std::string> lines(1);
  for (const std::string& word : split(text, ' ')) {
    if (!lines.back().empty() && lines.back().size() + word.size() >= width) lines.emplace_back();
    lines.back() += lines.back().empty() ? word : fmt::format(" {}", word);
  }
  return lines;
}

}  // namespace

std::string first_rows(Table rows, std::size_t most, bool everything) {
  const std::size_t left_out = everything || rows.size() <= most ? 0 : rows.size() - most;
  rows.resize(rows.size() - left_out);
  return aligned(printable_cells(std::move(rows)), "  ") +
         (left_out == 0 ? "" : fmt::format("  and {} more; -v lists them\n", left_out));
}

std::string wrapped(const std::string& text, const std::string& indent, std::string_view hanging) {
  constexpr std::size_t kWidth = 110;
  std::string whole;
  for (const std::string& line : lines_of(text, kWidth - indent.size() - hanging.size()))
    whole += fmt::format("{}{}{}\n", indent, whole.empty() ? "" : hanging, line);
  return whole;
}

std::string folded_facts(const Table& facts) {
  constexpr std::size_t kWidth = 98;
  Table rows;
  for (const std::vector<std::string>& fact : facts) {
    std::string name = fact.at(0);
    for (const std::string& line : lines_of(fact.at(1), kWidth))
      rows.push_back({std::exchange(name, ""), line});
  }
  return first_rows(rows, 0, true);
}

std::string file_and_line(const Origin& origin) {
  return origin.source ? fmt::format("{}:{}", origin.source->file, origin.source->line) : "";
}

std::string source_text(const Origin& origin) {
  return origin.source ? fmt::format("{}: {}", file_and_line(origin), origin.source->code) : "";
}

}  // namespace opcheck
