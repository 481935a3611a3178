#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

namespace opcheck {

struct PlotPoint {
  double x = 0;
  double y = 0;          ///< NaN and infinity are drawn as crosses at the top
  std::string tip = {};  ///< Shown under the pointer
  bool flagged = false;
};

struct Series {
  /// A `limit` is a line without markers.
  enum class Style : unsigned char { line, dots, bars, limit };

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
  bool narrow = false;                  ///< A third of the page's width

  /// Points whose x has at least this magnitude go into a band at that end of the axis, which has a scale of
  /// its own. They set the range of neither axis.
  double outliers_from = HUGE_VAL;
};

/// A matrix whose cells each have one of up to five colours.
struct HeatMap {
  std::string title;
  std::string caption;
  std::vector<std::string> key;  ///< What each colour means
  std::string cells;             ///< Row by row, a digit for the colour. Any other character is a blank
  std::size_t columns = 1;
  std::string last_column;  ///< The labels at the ends of the axes, which start at 0
  std::string last_row;
};

/// A <figure> element, with the drawing as SVG.
std::string figure_html(const Plot& plot);
std::string figure_html(const HeatMap& map);

}  // namespace opcheck
