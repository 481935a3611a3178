#include "report/plot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "report/markup.hpp"

namespace opcheck {
namespace {

/// The size of a drawing, and the edges of the area inside its axes.
struct Frame {
  double width, height;
  double left, right, top, bottom;
  int most_x_ticks;
};

constexpr Frame kWideFrame{1000, 272, 56, 980, 34, 250, 10};
constexpr Frame kNarrowFrame{380, 200, 46, 368, 10, 176, 5};
constexpr int kColours = 6;

std::string svg_text(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     markup_text(text));
}

/// A swatch in the current colour, and what it stands for.
std::string svg_key(double x, double y, std::string_view text) {
  return fmt::format(R"(<rect x="{}" y="{}" width="9" height="9"/>{})", x, y,
                     svg_text(x + 13, y + 8, "start", text));
}

std::string svg_figure(const std::string& title, const std::string& caption, const Frame& frame,
                       const std::string& svg) {
  return fmt::format(
      R"(<figure><figcaption>{}{}</figcaption><svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg></figure>)",
      element("b", title), markup_text(caption), frame.width, frame.height, markup_text(title), svg);
}

struct Range {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;

  void include(double value) {
    if (!std::isfinite(value)) return;
    low = std::min(low, value);
    high = std::max(high, value);
  }

  [[nodiscard]] bool is_empty() const { return low > high; }

  /// Where `value` lies, from 0 to 1. Halving keeps the width of any finite range finite.
  [[nodiscard]] double share(double value) const {
    return high / 2 > low / 2 ? std::clamp((value / 2 - low / 2) / (high / 2 - low / 2), 0.0, 1.0) : 0.5;
  }

  /// Multiples of 1, 2 or 5 times a power of ten, at least `least_step` apart.
  [[nodiscard]] std::vector<double> ticks(int most, double least_step) const {
    if (is_empty()) return {};
    const double rough = std::max(high / most - low / most, least_step);
    if (low == high || !std::isnormal(rough)) return {low};
    const double power = std::pow(10.0, std::floor(std::log10(rough)));
    const double step = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    std::vector<double> values;
    for (int i = 0; i <= most; ++i) {
      if (const double value = (std::ceil(low / step) + i) * step; value <= high) values.push_back(value);
    }
    return values;
  }
};

/// A stretch of the x axis with one linear scale.
struct Band {
  Range values;
  double from = 0;  ///< In pixels
  double to = 0;
};

class Drawing {
 public:
  Drawing(const Plot& plot, const Frame& frame) : plot_(plot), frame_(frame) {
    for (const Series& series : plot.series) {
      for (const PlotPoint& point : series.points) {
        bands_.at(band_of(point.x)).values.include(point.x);
        if (band_of(point.x) == kMainBand) up_.include(height(point.y));
        whole_x_ = whole_x_ && point.x == std::floor(point.x);
      }
      if (series.style == Series::Style::bars) up_.include(plot.logarithmic ? up_.low - 0.5 : 0);
    }
    for (const PlotMark& mark : plot.marks) bands_.at(band_of(mark.x)).values.include(mark.x);
    if (plot.logarithmic) up_ = {std::floor(up_.low - 0.01), std::ceil(up_.high)};
    place_bands();
  }

  std::string svg() {
    draw_y_axis();
    draw_x_axis();
    double key_x = frame_.left;
    for (std::size_t i = 0; i < plot_.series.size(); ++i) {
      const Series& series = plot_.series[i];
      svg_ += fmt::format(R"(<g class="series{}">)", i % kColours);
      draw_series(series);
      if (!series.name.empty() && key_x < frame_.right) {
        svg_ += svg_key(key_x, 3, series.name);
        key_x += 30 + 5.5 * static_cast<double>(series.name.size());
      }
      svg_ += "</g>\n";
    }
    for (const PlotMark& mark : plot_.marks) {
      line("mark", x(mark.x), x(mark.x), frame_.top - 14, frame_.bottom);
      const bool left_half = x(mark.x) < frame_.width / 2;
      svg_ +=
          svg_text(x(mark.x) + (left_half ? 4 : -4), frame_.top - 8, left_half ? "start" : "end", mark.text);
    }
    return svg_;
  }

 private:
  static constexpr std::size_t kMainBand = 1;
  static constexpr double kMargin = 8;         // Between an end of a band and its outermost point
  static constexpr double kOutlierWidth = 48;  // Room for one label

  [[nodiscard]] std::size_t band_of(double value) const {
    if (std::abs(value) < plot_.outliers_from) return kMainBand;
    return value < 0 ? 0 : 2;
  }

  void place_bands() {
    auto& [low, middle, high] = bands_;
    low.from = frame_.left;
    low.to = middle.from = frame_.left + (low.values.is_empty() ? 0 : kOutlierWidth);
    middle.to = high.from = frame_.right - (high.values.is_empty() ? 0 : kOutlierWidth);
    high.to = frame_.right;
  }

  [[nodiscard]] double height(double value) const {
    return plot_.logarithmic ? std::log10(std::abs(value)) : value;
  }

  [[nodiscard]] double x(double value) const {
    const Band& band = bands_.at(band_of(value));
    return std::lerp(band.from + kMargin, band.to - kMargin, band.values.share(value));
  }

  [[nodiscard]] double level(double at) const { return std::lerp(frame_.bottom, frame_.top, up_.share(at)); }

  [[nodiscard]] double y(double value) const {
    if (!std::isfinite(value)) return frame_.top;
    return plot_.logarithmic && value == 0 ? frame_.bottom : level(height(value));
  }

  void line(std::string_view style, double x1, double x2, double y1, double y2) {
    svg_ += fmt::format(R"(<line class="{}" x1="{:.1f}" x2="{:.1f}" y1="{:.1f}" y2="{:.1f}"/>)", style, x1,
                        x2, y1, y2);
  }

  void draw_y_axis() {
    line("grid", frame_.left, frame_.right, frame_.bottom, frame_.bottom);
    for (const double tick : up_.ticks(6, plot_.logarithmic ? 1 : 0)) {
      line("grid", frame_.left, frame_.right, level(tick), level(tick));
      svg_ += svg_text(frame_.left - 6, level(tick) + 3, "end",
                       fmt::format("{}{:g}", plot_.logarithmic ? "1e" : "", tick + 0.0));
    }
  }

  void draw_x_axis() {
    const auto label = [&](double at, std::string_view text) {
      svg_ += svg_text(at, frame_.bottom + 15, "middle", text);
    };
    for (const PlotMark& mark : plot_.x_labels) label(x(mark.x), mark.text);
    if (!plot_.x_labels.empty()) return;
    const auto& [low, middle, high] = bands_;
    for (const double tick : middle.values.ticks(frame_.most_x_ticks, whole_x_ ? 1 : 0))
      label(x(tick), fmt::format("{:g}", tick + 0.0));
    if (!low.values.is_empty()) {
      line("break", low.to, low.to, frame_.top, frame_.bottom + 6);
      label(low.from + kMargin, fmt::format("{:.4g}", low.values.low));
    }
    if (!high.values.is_empty()) {
      line("break", high.from, high.from, frame_.top, frame_.bottom + 6);
      label(high.to - 2 * kMargin, fmt::format("{:.3g}", high.values.high));
    }
  }

  /// In order of x.
  [[nodiscard]] std::vector<const PlotPoint*> visible(const Series& series) const {
    std::map<std::pair<int, bool>, std::pair<const PlotPoint*, const PlotPoint*>> columns;
    for (const PlotPoint& point : series.points) {
      if (!std::isfinite(point.x)) continue;
      auto& [lowest, highest] =
          columns.try_emplace({static_cast<int>(x(point.x)), point.flagged}, &point, &point).first->second;
      if (y(point.y) > y(lowest->y)) lowest = &point;
      if (y(point.y) < y(highest->y) || !std::isfinite(point.y)) highest = &point;
    }
    std::vector<const PlotPoint*> points;
    for (const auto& [column, ends] : columns) {
      points.push_back(ends.first);
      if (ends.second != ends.first) points.push_back(ends.second);
    }
    std::ranges::stable_sort(points, {}, &PlotPoint::x);
    return points;
  }

  /// The line stops at a break in the axis.
  void draw_line(const std::vector<const PlotPoint*>& points, std::string_view style) {
    svg_ += fmt::format(R"(<path class="{}" d=")", style);
    for (std::size_t i = 0; i < points.size(); ++i) {
      const bool is_joined = i > 0 && band_of(points[i - 1]->x) == band_of(points[i]->x);
      svg_ += fmt::format("{}{:.1f},{:.1f}", is_joined ? 'L' : 'M', x(points[i]->x), y(points[i]->y));
    }
    svg_ += R"("/>)";
  }

  void draw_series(const Series& series) {
    const std::vector<const PlotPoint*> points = visible(series);
    if (series.style == Series::Style::limit) return draw_line(points, "limit");
    if (series.style == Series::Style::line) draw_line(points, "line");
    const double bar =
        std::clamp(0.8 * (frame_.right - frame_.left) / static_cast<double>(points.size()), 1.0, 16.0);
    for (const PlotPoint* point : points) {
      const double px = x(point->x);
      const double py = y(point->y);
      const bool special = !std::isfinite(point->y);
      const auto marker = [&](std::string_view tag, const std::string& attributes) {
        svg_ += fmt::format(
            "<{0} {1}{2}>{3}</{0}>", tag, attributes, point->flagged || special ? R"( class="flagged")" : "",
            element("title",
                    point->tip.empty() ? fmt::format("{:g}: {:g}", point->x, point->y) : point->tip));
      };
      if (special) {
        marker("path", fmt::format(R"(d="M{:.1f},{:.1f}l7,7m0,-7l-7,7")", px - 3.5, py - 3.5));
      } else if (series.style == Series::Style::bars) {
        marker("rect", fmt::format(R"(x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}")", px - bar / 2,
                                   std::min(py, y(0)), bar, std::abs(y(0) - py)));
      } else {
        marker("circle", fmt::format(R"(cx="{:.1f}" cy="{:.1f}" r="{}")", px, py,
                                     point->flagged && !plot_.narrow ? 3.5 : 2));
      }
    }
  }

  const Plot& plot_;
  Frame frame_;
  std::array<Band, 3> bands_;  ///< For the negative outliers, the other points, and the positive outliers
  Range up_;
  bool whole_x_ = true;
  std::string svg_;
};

/// A path with a stroke for each run of `digit` in a row, in units of cells. The style sheet's dashes divide
/// it.
std::string runs_of(const HeatMap& map, char digit) {
  std::string path;
  for (std::size_t at = map.cells.find(digit); at != std::string::npos;) {
    const std::size_t row = at / map.columns;
    const std::size_t end = std::min(map.cells.find_first_not_of(digit, at), (row + 1) * map.columns);
    path += fmt::format("M{},{}.5h{}", at % map.columns, row, end - at);
    at = map.cells.find(digit, end);
  }
  return path;
}

}  // namespace

std::string figure_html(const Plot& plot) {
  const Frame& frame = plot.narrow ? kNarrowFrame : kWideFrame;
  return svg_figure(plot.title, plot.caption, frame, Drawing(plot, frame).svg());
}

std::string figure_html(const HeatMap& map) {
  constexpr double kKeyWidth = 64;
  const Frame& frame = kNarrowFrame;
  const double top = frame.top + 16;
  const std::size_t rows = std::max<std::size_t>(map.cells.size() / map.columns, 1);
  const std::string transform = fmt::format("translate({},{})scale({:.3f},{:.3f})", frame.left, top,
                                            (frame.right - frame.left) / static_cast<double>(map.columns),
                                            (frame.bottom - top) / static_cast<double>(rows));
  std::string svg = svg_text(frame.left, frame.bottom + 15, "start", "0") +
                    svg_text(frame.right, frame.bottom + 15, "end", map.last_column) +
                    svg_text(frame.left - 6, top + 7, "end", "0") +
                    svg_text(frame.left - 6, frame.bottom - 2, "end", map.last_row);
  for (std::size_t heat = 0; heat < map.key.size(); ++heat) {
    svg += fmt::format(R"(<g class="heat{}">{}<path class="cells" transform="{}" d="{}"/></g>)", heat,
                       svg_key(frame.left + kKeyWidth * static_cast<double>(heat), frame.top, map.key[heat]),
                       transform, runs_of(map, static_cast<char>('0' + heat)));
  }
  return svg_figure(map.title, map.caption, frame, svg);
}

}  // namespace opcheck
