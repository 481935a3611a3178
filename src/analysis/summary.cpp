#include "analysis/summary.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace opcheck {
namespace {

void set_specials(Summary& summary, const std::array<Index, 3>& counts) {
  summary.nans = counts[0];
  summary.positive_infinities = counts[1];
  summary.negative_infinities = counts[2];
  summary.has_nan = counts[0] > 0;
  summary.has_positive_infinity = counts[1] > 0;
  summary.has_negative_infinity = counts[2] > 0;
}

/// Σx and Σx² of the finite elements, each multiplied by `scale`.
std::pair<double, double> scaled_sums(const Tensor& tensor, double scale) {
  std::pair<double, double> sums;
  for_each_value(tensor, [&](double x) {
    if (std::isfinite(x)) sums = {sums.first + x * scale, sums.second + x * scale * (x * scale)};
  });
  return sums;
}

}  // namespace

Summary summarize(const Tensor& tensor) {
  const double min_normal = format_of(tensor.dtype()).min_normal;
  double low = HUGE_VAL, high = -HUGE_VAL, smallest = HUGE_VAL, sum = 0, squares = 0;
  std::array<Index, 3> specials{};
  Index zeros = 0, subnormals = 0;
  for_each_value(tensor, [&](double x) {
    if (!std::isfinite(x)) {
      ++specials[std::isnan(x) ? 0 : x > 0 ? 1 : 2];
      return;
    }
    const double size = std::abs(x);
    low = std::min(low, x);
    high = std::max(high, x);
    smallest = std::min(smallest, size > 0 ? size : HUGE_VAL);
    sum += x;
    squares += x * x;
    zeros += size == 0;
    subnormals += size < min_normal;
  });
  Summary summary;
  summary.dtype = tensor.dtype();
  summary.shape = tensor.shape();
  summary.from_values = true;
  set_specials(summary, specials);
  summary.zeros = zeros;
  summary.subnormals = subnormals - zeros;
  if (low > high) return summary;
  // Only the squares of fp64 data can leave the range of double.
  double scale = 1;
  if (const double largest = std::max(-low, high); largest > 0 && !std::isnormal(squares)) {
    scale = largest > 1 ? 0x1p-600 : 0x1p600;
    std::tie(sum, squares) = scaled_sums(tensor, scale);
  }
  summary.min = low;
  summary.max = high;
  summary.mean = sum / static_cast<double>(tensor.size() - specials[0] - specials[1] - specials[2]) / scale;
  summary.norm = std::sqrt(squares) / scale;
  if (smallest < HUGE_VAL) summary.smallest = smallest;
  return summary;
}

Summary summarize(const TracedTensor& tensor) {
  return tensor.source.saved ? summarize(tensor.source.load()) : listed_summary(tensor);
}

Summary listed_summary(const TracedTensor& tensor) {
  Summary summary;
  if (!tensor.source.statistics) return summary;
  const Statistics& listed = *tensor.source.statistics;
  summary.dtype = listed.dtype;
  summary.shape = listed.shape;
  // A norm or a mean may have overflowed although every element is finite, so only the ends tell.
  for (const double end : {listed.min.value_or(0), listed.max.value_or(0)}) {
    summary.has_nan = summary.has_nan || std::isnan(end);
    summary.has_positive_infinity = summary.has_positive_infinity || end == HUGE_VAL;
    summary.has_negative_infinity = summary.has_negative_infinity || end == -HUGE_VAL;
  }
  if (tensor.specials) set_specials(summary, *tensor.specials);
  const auto finite = [](std::optional<double> x) { return x && std::isfinite(*x) ? x : std::nullopt; };
  summary.min = finite(listed.min);
  summary.max = finite(listed.max);
  summary.mean = finite(listed.mean);
  summary.norm = finite(listed.norm);
  return summary;
}

Index listed_size(const TracedTensor& tensor) {
  Index size = -1;
  if (tensor.source.statistics) (void)attempt([&] { size = element_count(tensor.source.statistics->shape); });
  return size;
}

}  // namespace opcheck
