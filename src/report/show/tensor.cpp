// The view of one tensor.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "base/transformed.hpp"
#include "report/json.hpp"
#include "report/show/views.hpp"

namespace opcheck {
namespace {

/// Enough digits to tell a value from its neighbours in the dtype.
std::string element_text(const Tensor& tensor, Index position) {
  const long double x = tensor.at(position);
  if (!is_float(tensor.dtype())) return fmt::format("{:.0f}", x);
  if (std::isnan(x)) return "nan";
  const int digits =
      static_cast<int>(std::ceil((format_of(tensor.dtype()).fraction_bits + 1) * std::log10(2.0))) + 1;
  return fmt::format("{:.{}g}", static_cast<double>(x), digits);
}

OrderedJson bins_json(const std::vector<Bin>& bins) {
  return transformed(bins, [](const Bin& bin) {
    return OrderedJson{{"from", bin.low}, {"count", bin.count}};
  });
}

Plot bins_plot(const char* title, const std::vector<Bin>& bins) {
  Plot plot{title,
            "Elements from each value up to the next, on a logarithmic scale",
            {{"", {}, Series::Style::bars}},
            true};
  for (const Bin& bin : bins) {
    const auto x = static_cast<double>(plot.x_labels.size());
    plot.x_labels.push_back({x, fmt::format("{:.4g}", bin.low)});
    plot.series[0].points.push_back({x, static_cast<double>(bin.count), std::to_string(bin.count)});
  }
  return plot;
}

struct TensorView {
  std::string title;
  Inspection found;
  std::optional<Tensor> values;
  std::string remark;

  [[nodiscard]] std::string kind() const {
    return fmt::format("{} {}", name(found.summary.dtype), to_string(found.summary.shape));
  }

  [[nodiscard]] Table table() const {
    const Summary& s = found.summary;
    return {{"min", "max", "mean", "norm", "least magnitude", "zeros", "subnormal", "NaN", "+inf", "-inf"},
            {figure_text(s.min), figure_text(s.max), figure_text(s.mean), figure_text(s.norm),
             figure_text(s.smallest), count_text(s.zeros), count_text(s.subnormals),
             count_text(s.nans, s.has_nan), count_text(s.positive_infinities, s.has_positive_infinity),
             count_text(s.negative_infinities, s.has_negative_infinity)}};
  }

  [[nodiscard]] std::vector<std::string> remarks() const {
    std::vector<std::string> lines;
    if (found.first_special)
      lines.push_back(fmt::format("The first NaN or infinity is at {}.", to_string(*found.first_special)));
    if (!values)
      lines.emplace_back("Only these statistics were saved. Capture the call's tensors to see its values.");
    if (!remark.empty()) lines.push_back(remark);
    return lines;
  }

  /// The last axis across, and the others down.
  [[nodiscard]] Table corner(Index most_rows, Index most_columns) const {
    if (!values || values->size() == 0) return {};
    const Shape& shape = values->shape();
    const Index width = shape.empty() ? 1 : shape.back();
    const Index height = values->size() / width;
    Table rows{{""}};
    for (Index column = 0; column < std::min(width, most_columns); ++column)
      rows[0].push_back(std::to_string(column));
    if (width > most_columns) rows[0].emplace_back("...");
    for (Index row = 0; row < std::min(height, most_rows); ++row) {
      rows.push_back(
          {shape.size() < 2 ? "" : to_string(unravel(row, Shape(shape.begin(), shape.end() - 1)))});
      for (Index column = 0; column < std::min(width, most_columns); ++column)
        rows.back().push_back(element_text(*values, row * width + column));
    }
    if (height > most_rows) rows.push_back({"..."});
    return rows;
  }

  /// Side by side. The bars are logarithmic, so that one outlier shows beside millions.
  [[nodiscard]] Table histograms() const {
    constexpr double kWidth = 20;
    Table rows(1 + std::max(found.values.size(), found.magnitudes.size()));
    const auto total = static_cast<double>(element_count(found.summary.shape));
    for (const auto& [heading, bins] :
         {std::pair("value from", &found.values), std::pair("magnitude from", &found.magnitudes)}) {
      if (bins->empty()) continue;
      rows[0].insert(rows[0].end(), {heading, "count", ""});
      for (std::size_t i = 1; i < rows.size(); ++i) {
        rows[i].resize(rows[0].size() - 3);
        if (i > bins->size()) continue;
        const Bin& bin = (*bins)[i - 1];
        const double bar = std::ceil(kWidth * std::log1p(bin.count) / std::log1p(total));
        rows[i].insert(rows[i].end(), {fmt::format("{:.4g}", bin.low), std::to_string(bin.count),
                                       std::string(static_cast<std::size_t>(bar), '#')});
      }
    }
    return rows;
  }

  [[nodiscard]] std::string text(const TerminalStyle& style) const {
    std::string text = fmt::format("{}  {}\n\n{}", printable(title), kind(), aligned(table()));
    if (!found.values.empty()) text += fmt::format("\n{}", aligned(histograms()));
    if (const Table rows = style.everything ? corner(1024, 64) : corner(8, 8); !rows.empty())
      text += fmt::format("\n{}", aligned(rows));
    if (!remarks().empty()) text += '\n';
    for (const std::string& line : remarks()) text += printable(line) + "\n";
    return text;
  }

  void json(JsonWriter& writer) const {
    constexpr Index kMostValues = 4096;
    OrderedJson tensor = {{"name", title}};
    tensor.update(summary_json(found.summary));
    tensor["first_special"] = or_null(found.first_special);
    tensor["histogram"] = bins_json(found.values);
    tensor["magnitudes"] = bins_json(found.magnitudes);
    OrderedJson& first = tensor["first_values"] = OrderedJson::array();
    for (Index i = 0; values && i < std::min(values->size(), kMostValues); ++i)
      first.push_back(json_number(static_cast<double>(values->at(i))));
    writer.members({{"tensor", std::move(tensor)}});
  }

  [[nodiscard]] Page page() const {
    Section summary{.title = "", .paragraphs = remarks(), .table = table()};
    Section contents{.title = "Values", .table = corner(64, 32)};
    if (!found.values.empty()) contents.plots.push_back(bins_plot("Values", found.values));
    if (!found.magnitudes.empty()) contents.plots.push_back(bins_plot("Magnitudes", found.magnitudes));
    Page page{
        title, "opcheck show", kind(), found.summary.is_finite() ? Verdict::skip : Verdict::fail, {summary}};
    if (values) page.sections.push_back(contents);
    return page;
  }
};

}  // namespace

std::string figure_text(std::optional<double> figure) { return figure ? fmt::format("{:.6g}", *figure) : ""; }

std::string count_text(std::optional<Index> count, bool present) {
  if (count) return std::to_string(*count);
  return present ? "some" : "";
}

OrderedJson summary_json(const Summary& s) {
  return {{"dtype", name(s.dtype)},
          {"shape", s.shape},
          {"from_values", s.from_values},
          {"min", or_null(s.min)},
          {"max", or_null(s.max)},
          {"mean", or_null(s.mean)},
          {"norm", or_null(s.norm)},
          {"least_magnitude", or_null(s.smallest)},
          {"finite", s.is_known() ? OrderedJson(s.is_finite()) : OrderedJson()},
          {"zeros", or_null(s.zeros)},
          {"subnormals", or_null(s.subnormals)},
          {"nan", or_null(s.nans)},
          {"posinf", or_null(s.positive_infinities)},
          {"neginf", or_null(s.negative_infinities)}};
}

Document tensor_document(const std::string& title, const Inspection& inspection,
                         const std::optional<Tensor>& values, const std::string& remark) {
  return document_of("show", TensorView{title, inspection, values, remark}, 0);
}

}  // namespace opcheck
