#include "report/page.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace opcheck {
namespace {

// Made from html/page.css by cmake/html_page.cmake.
constexpr std::string_view kStyle =
#include "html_style.inc"
    ;

std::string element(std::string_view tag, std::string_view text, std::string_view style = "") {
  if (style.empty()) return fmt::format("<{0}>{1}</{0}>", tag, markup_text(text));
  return fmt::format(R"(<{0} class="{2}">{1}</{0}>)", tag, markup_text(text), style);
}

std::string table_html(const Table& table) {
  std::string html = R"(<div class="scrolls"><table class="plain">)";
  for (const std::vector<std::string>& row : table) {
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
  for (const Plot& plot : section.plots) {
    html += fmt::format("<figure class=\"wide\"><figcaption>{}{}</figcaption>{}</figure>\n",
                        element("b", plot.title), markup_text(plot.caption), svg_plot(plot));
  }
  if (!section.table.empty()) html += table_html(section.table);
  if (section.tree.empty()) return;
  html += R"(<div class="tree">)";
  for (const TreeNode& node : section.tree) add_node(node, html);
  html += "</div>\n";
}

}  // namespace

std::string markup_text(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text)) {
    switch (c) {
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '&': escaped += "&amp;"; break;
      case '"': escaped += "&quot;"; break;
      default: escaped += c;
    }
  }
  return escaped;
}

std::string html_page(const Page& page) {
  std::string html =
      fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
{}
<style>{}</style>
</head>
<body>
{}{}{}
)",
                  element("title", page.title), kStyle, element("h1", page.title),
                  element("p", page.subtitle, "quiet"), element("h2", page.headline, to_string(page.colour)));
  for (const Section& section : page.sections) add_section(section, html);
  return html + "</body>\n</html>\n";
}

}  // namespace opcheck
