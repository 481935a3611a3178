// The three plots of a result's evidence.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "judge/evidence.hpp"
#include "report/check/views.hpp"
#include "runner/evidence_json.hpp"

namespace opcheck {
namespace {

Plot error_plot(const Evidence& evidence) {
  constexpr double kLeastShare =
      1e-12;  // Of the largest error or budget. Smaller ones would stretch the axis
  Plot plot{.title = "Error against " + (evidence.against.empty() ? "the exact result" : evidence.against),
            .caption = "The line is the budget; red is beyond it",
            .series = {},
            .logarithmic = true,
            .narrow = true,
            .outliers_from = outlier_magnitude(evidence.points)};
  double least = 0;
  for (const auto& [x, error, allowed] : evidence.points) {
    for (const double size : {error, allowed}) {
      if (std::abs(x) < plot.outliers_from && std::isfinite(size))
        least = std::max(least, kLeastShare * size);
    }
  }
  Series errors{"", {}, Series::Style::dots};
  Series budget{"", {}, Series::Style::limit};
  const auto shown = [&](double size) { return size > 0 ? std::max(size, least) : size; };
  for (const auto& [x, error, allowed] : evidence.points) {
    budget.points.push_back({x, shown(allowed)});
    errors.points.push_back({x, shown(error),
                             fmt::format("At {:g}: error {:.3g}, allowed {:.3g}", x, error, allowed),
                             error > allowed});
  }
  plot.series = {std::move(errors), std::move(budget)};
  return plot;
}

/// Logarithmic, so that one large error shows beside thousands of small ones.
Plot ulp_plot(std::vector<std::int64_t> counts) {
  constexpr std::size_t kLeastBins = 6;
  constexpr std::size_t kMostLabels = 7;
  counts.resize(std::max(counts.size(), kLeastBins));
  Plot plot{.title = "Error in ULP",
            .caption = "",
            .series = {{"", {}, Series::Style::bars}},
            .logarithmic = true,
            .narrow = true};
  double total = 0;
  for (std::size_t bin = 0; bin < counts.size(); ++bin) {
    constexpr int kLastPowerInDigits = 9;
    const int power = static_cast<int>(bin) - 1;
    const std::string name = bin >= kLastUlpBin            ? "more"
                             : power <= kLastPowerInDigits ? fmt::format("≤{}", std::ldexp(1.0, power))
                                                           : fmt::format("≤2^{}", power);
    const auto x = static_cast<double>(bin);
    if (bin % ((counts.size() + kMostLabels - 1) / kMostLabels) == 0) plot.x_labels.push_back({x, name});
    plot.series[0].points.push_back(
        {x, static_cast<double>(counts[bin]), fmt::format("{} ULP: {}", name, counts[bin])});
    total += static_cast<double>(counts[bin]);
  }
  plot.caption = fmt::format("Counts of {:.0f} sampled elements", total);
  return plot;
}

HeatMap error_map(const Evidence& evidence, const std::vector<std::int64_t>& shape) {
  double rows = 1;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= static_cast<double>(shape[axis]);
  return {"Where the error lies",
          "Last axis across, the others down; blank is not sampled",
          {"within", "≤10×", "≤100×", "≤1000×", "more"},
          evidence.map,
          static_cast<std::size_t>(evidence.map_columns),
          fmt::format("{:.0f}", shape.empty() ? 0 : static_cast<double>(shape.back()) - 1),
          fmt::format("{:.0f}", rows - 1)};
}

}  // namespace

std::string evidence_figures(const Result& result) {
  // Rounded as in the JSON report, so that a saved report gives the same page.
  const Evidence evidence = evidence_from_json(Json(evidence_json(result.evidence))).value();
  return (evidence.points.empty() ? "" : figure_html(error_plot(evidence))) +
         (evidence.ulps.empty() ? "" : figure_html(ulp_plot(evidence.ulps))) +
         figure_html(error_map(evidence, result.shape));
}

}  // namespace opcheck
