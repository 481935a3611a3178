#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "opcheck/report.hpp"
#include "report/table.hpp"

namespace opcheck {

struct PlotPoint {
  double x = 0;
  double y = 0;          ///< NaN and infinity are drawn as crosses at the top
  std::string tip = {};  ///< Shown under the pointer
  bool flagged = false;
};

struct Series {
  enum class Style : unsigned char { line, dots, bars };

  std::string name;
  std::vector<PlotPoint> points;
  Style style = Style::line;
};

/// A labelled vertical line.
struct PlotMark {
  double x = 0;
  std::string text;
};

/// Where a series has more points than can be seen, the highest and lowest of each pixel column are drawn.
struct Plot {
  std::string title;
  std::string caption;
  std::vector<Series> series;
  bool logarithmic = false;  ///< In y. Zero lies on the bottom edge
  std::vector<PlotMark> marks = {};
  std::vector<PlotMark> x_labels = {};  ///< If empty, round numbers
};

/// The branches that lead to a `fail` start open.
struct TreeNode {
  std::string label;
  std::optional<Verdict> colour = {};
  std::string note = {};
  Table facts = {};  ///< Each row a name and a value
  std::vector<TreeNode> children = {};
};

/// Its parts are shown in this order.
struct Section {
  std::string title;
  std::vector<std::string> paragraphs = {};
  std::vector<Plot> plots = {};
  Table table = {};  ///< The first row is the heading
  std::vector<TreeNode> tree = {};
};

/// What a command other than the check shows in a browser. Every string is text, never markup.
struct Page {
  std::string title;
  std::string subtitle;
  std::string headline;
  Verdict colour = Verdict::pass;  ///< Of the headline
  std::vector<Section> sections = {};
};

/// One file, with no script.
std::string html_page(const Page& page);

std::string svg_plot(const Plot& plot);

/// Text as the content or an attribute of an HTML or XML element.
std::string markup_text(std::string_view text);

}  // namespace opcheck
