#include "report/page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "report/markup.hpp"

namespace opcheck {
namespace {

// Made by cmake/embedded_files.cmake.
constexpr std::string_view kStyle =
#include "report/page.css.inc"
    ;

std::string table_html(const Table& table) {
  constexpr std::size_t kMostRows = 5000;  // Browsers lay out longer tables slowly
  const std::size_t rows = table.size() - 1;
  std::string html =
      rows <= kMostRows
          ? ""
          : element("p", fmt::format("These are the first {} of {} rows. --csv writes them all.", kMostRows,
                                     rows));
  html += R"(<div class="scrolls"><table class="plain">)";
  for (const std::vector<std::string>& row : std::span(table).first(1 + std::min(rows, kMostRows))) {
    html += "<tr>";
    for (const std::string& cell : row) html += element(&row == table.data() ? "th" : "td", cell);
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

bool leads_to_failure(const TreeNode& node) {
  return node.colour == Verdict::fail || std::ranges::any_of(node.children, leads_to_failure);
}

void add_node(const TreeNode& node, std::string& html) {
  html += leads_to_failure(node) ? "<details open><summary>" : "<details><summary>";
  html += element("b", node.label, node.colour ? to_string(*node.colour) : "");
  html += element("span", node.note, "quiet") + "</summary>";
  if (!node.facts.empty()) {
    html += "<dl>";
    for (const std::vector<std::string>& fact : node.facts)
      html += element("dt", fact.at(0)) + element("dd", fact.at(1));
    html += "</dl>";
  }
  for (const TreeNode& child : node.children) add_node(child, html);
  html += "</details>\n";
}

void add_section(const Section& section, std::string& html) {
  if (!section.title.empty()) html += element("h2", section.title);
  for (const std::string& paragraph : section.paragraphs) html += element("p", paragraph);
  for (const Plot& plot : section.plots) html += figure_html(plot);
  if (!section.table.empty()) html += table_html(section.table);
  if (!section.tree.empty()) {
    html += R"(<div class="tree">)";
    for (const TreeNode& node : section.tree) add_node(node, html);
    html += "</div>\n";
  }
  html += section.markup;
}

}  // namespace

void write_page(const Page& page, const Sink& sink) {
  std::string html =
      fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'{}">
{}
<style>{}</style>
</head>
<body>
<header><div>{}{}</div></header>
<main>
)",
                  page.scripts ? "; script-src 'unsafe-inline'" : "", element("title", page.title), kStyle,
                  element("h1", page.title), element("p", page.subtitle, "quiet"));
  for (const std::string& warning : page.warnings) html += element("p", warning, "warn");
  html += element("h2", page.headline, to_string(page.colour));
  for (const Section& section : page.sections) add_section(section, html);
  sink(html += "</main>\n");
  if (page.scripts) page.scripts(sink);
  sink("</body>\n</html>\n");
}

}  // namespace opcheck
