#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "report/page.hpp"

namespace opcheck {
namespace {

constexpr double kLeft = 56;
constexpr double kRight = 980;
constexpr double kTop = 34;
constexpr double kBottom = 250;
constexpr int kColours = 6;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Range {
  double low = kInfinity;
  double high = -kInfinity;

  void include(double value) {
    if (!std::isfinite(value)) return;
    low = std::min(low, value);
    high = std::max(high, value);
  }

  /// Halves, so that the width of any finite range is finite.
  [[nodiscard]] double share(double value) const {
    return high / 2 > low / 2 ? std::clamp((value / 2 - low / 2) / (high / 2 - low / 2), 0.0, 1.0) : 0.5;
  }

  /// Multiples of 1, 2 or 5 times a power of ten, at least `least_step` apart.
  [[nodiscard]] std::vector<double> ticks(int most, double least_step) const {
    if (low > high) return {};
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

class Drawing {
 public:
  explicit Drawing(const Plot& plot) : plot_(plot) {
    for (const Series& series : plot.series) {
      for (const PlotPoint& point : series.points) {
        across_.include(point.x);
        up_.include(height(point.y));
        whole_x_ = whole_x_ && point.x == std::floor(point.x);
      }
      if (series.style == Series::Style::bars) up_.include(plot.logarithmic ? up_.low - 0.5 : 0);
    }
    for (const PlotMark& mark : plot.marks) across_.include(mark.x);
    if (plot.logarithmic) up_ = {std::floor(up_.low - 0.01), std::ceil(up_.high)};
  }

  std::string svg() {
    draw_axes();
    double key_x = kLeft;
    for (std::size_t i = 0; i < plot_.series.size(); ++i) {
      const Series& series = plot_.series[i];
      svg_ += fmt::format(R"(<g class="series{}">)", i % kColours);
      draw_series(series);
      if (!series.name.empty() && key_x < kRight) {
        svg_ += fmt::format(R"(<rect x="{}" y="3" width="9" height="9"/>)", key_x);
        label(key_x + 13, 11, "start", series.name);
        key_x += 30 + 5.5 * static_cast<double>(series.name.size());
      }
      svg_ += "</g>\n";
    }
    for (const PlotMark& mark : plot_.marks) {
      line("mark", x(mark.x), x(mark.x), kTop - 14, kBottom);
      const bool left_half = across_.share(mark.x) < 0.5;
      label(x(mark.x) + (left_half ? 4 : -4), kTop - 8, left_half ? "start" : "end", mark.text);
    }
    return fmt::format(R"(<svg viewBox="0 0 1000 272" role="img" aria-label="{}">{}</svg>)",
                       markup_text(plot_.title), svg_);
  }

 private:
  [[nodiscard]] double height(double value) const {
    return plot_.logarithmic ? std::log10(std::abs(value)) : value;
  }
  [[nodiscard]] double x(double value) const {
    return kLeft + 8 + (kRight - kLeft - 16) * across_.share(value);
  }
  [[nodiscard]] double level(double at) const { return kBottom - (kBottom - kTop) * up_.share(at); }

  [[nodiscard]] double y(double value) const {
    if (!std::isfinite(value)) return kTop;
    return plot_.logarithmic && value == 0 ? kBottom : level(height(value));
  }

  void label(double at_x, double at_y, std::string_view anchor, std::string_view text) {
    svg_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", at_x, at_y, anchor,
                        markup_text(text));
  }

  void line(std::string_view style, double x1, double x2, double y1, double y2) {
    svg_ += fmt::format(R"(<line class="{}" x1="{:.1f}" x2="{:.1f}" y1="{:.1f}" y2="{:.1f}"/>)", style, x1,
                        x2, y1, y2);
  }

  void draw_axes() {
    line("grid", kLeft, kRight, kBottom, kBottom);
    for (const double tick : up_.ticks(6, plot_.logarithmic ? 1 : 0)) {
      line("grid", kLeft, kRight, level(tick), level(tick));
      label(kLeft - 6, level(tick) + 3, "end",
            fmt::format("{}{:g}", plot_.logarithmic ? "1e" : "", tick + 0.0));
    }
    for (const PlotMark& mark : plot_.x_labels) label(x(mark.x), kBottom + 15, "middle", mark.text);
    if (!plot_.x_labels.empty()) return;
    for (const double tick : across_.ticks(10, whole_x_ ? 1 : 0))
      label(x(tick), kBottom + 15, "middle", fmt::format("{:g}", tick + 0.0));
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

  void draw_series(const Series& series) {
    const std::vector<const PlotPoint*> points = visible(series);
    if (series.style == Series::Style::line) {
      svg_ += R"(<polyline points=")";
      for (const PlotPoint* point : points) svg_ += fmt::format("{:.1f},{:.1f} ", x(point->x), y(point->y));
      svg_ += R"("/>)";
    }
    const double bar = std::clamp(0.8 * (kRight - kLeft) / static_cast<double>(points.size()), 1.0, 16.0);
    for (const PlotPoint* point : points) {
      const double px = x(point->x);
      const double py = y(point->y);
      const bool special = !std::isfinite(point->y);
      svg_ += fmt::format(
          "<g{}><title>{}</title>", point->flagged || special ? R"( class="flagged")" : "",
          point->tip.empty() ? fmt::format("{:g}: {:g}", point->x, point->y) : markup_text(point->tip));
      if (special) {
        svg_ += fmt::format(R"(<path d="M{:.1f},{:.1f}l7,7m0,-7l-7,7"/>)", px - 3.5, py - 3.5);
      } else if (series.style == Series::Style::bars) {
        svg_ += fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"/>)", px - bar / 2,
                            std::min(py, y(0)), bar, std::abs(y(0) - py));
      } else {
        svg_ += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"/>)", px, py, point->flagged ? 3.5 : 2);
      }
      svg_ += "</g>";
    }
  }

  const Plot& plot_;
  Range across_;
  Range up_;
  bool whole_x_ = true;
  std::string svg_;
};

}  // namespace

std::string svg_plot(const Plot& plot) { return Drawing(plot).svg(); }

}  // namespace opcheck
