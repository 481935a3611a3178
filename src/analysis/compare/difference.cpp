#include "analysis/compare/difference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/summary.hpp"
#include "base/text.hpp"
#include "ops/masks.hpp"

namespace opcheck::compare {
namespace {

class Tally {
 public:
  void add(double x) {
    low_ = std::min(low_, x);
    high_ = std::max(high_, x);
    sum_ += x;
    squares_ += x * x;
  }

  [[nodiscard]] Figures figures(const Tensor& tensor, Index count) const {
    if (count == 0) return {tensor.dtype(), tensor.shape()};
    return {tensor.dtype(), tensor.shape(), low_, high_, sum_ / static_cast<double>(count), norm()};
  }

  [[nodiscard]] double norm() const { return std::sqrt(squares_); }
  [[nodiscard]] double peak() const { return std::max(-low_, high_); }

 private:
  double low_ = HUGE_VAL, high_ = -HUGE_VAL, sum_ = 0, squares_ = 0;
};

Difference by_elements(const Tensor& device, const Tensor& golden) {
  ValueMetrics metrics;
  Tally ours, theirs;
  double dot = 0, squares = 0;
  Index counted = 0, beyond = 0, far_apart = 0;
  bool whole_numbers = true;
  for_each_value(device, golden, [&](double x, double y) {
    if (x < kHighestMaskValue && is_mask_value(x) && is_mask_value(y)) return;
    if (!std::isfinite(x) || !std::isfinite(y)) {
      metrics.special_mismatches += x != y && !(std::isnan(x) && std::isnan(y));
      return;
    }
    const double error = std::abs(x - y);
    ours.add(x);
    theirs.add(y);
    dot += x * y;
    squares += error * error;
    ++counted;
    beyond += error > 1e-3 * std::abs(y);
    far_apart += 4 * error > std::max(std::abs(x), std::abs(y));
    whole_numbers = whole_numbers && x == std::trunc(x) && y == std::trunc(y);
    metrics.max_abs = std::max(metrics.max_abs, error);
    if (y != 0 && error > metrics.max_rel * std::abs(y)) metrics.max_rel = error / std::abs(y);
  });
  Difference difference;
  difference.basis = Difference::Basis::values;
  difference.device = ours.figures(device, counted);
  difference.golden = theirs.figures(golden, counted);
  difference.identical = metrics.max_abs == 0 && metrics.special_mismatches == 0;
  difference.scale = std::max(ours.norm(), theirs.norm());
  if (metrics.max_abs > 0) {
    const double norms = ours.norm() * theirs.norm();
    metrics.cosine = norms > 0 ? std::clamp(dot / norms, -1.0, 1.0) : 0;
    metrics.relative_l2 = std::sqrt(squares) / theirs.norm();
    // Only the squares of fp64 data can leave the range of double.
    difference.distance = std::isnormal(squares) && std::isnormal(difference.scale)
                              ? std::sqrt(squares) / difference.scale
                              : metrics.max_abs / std::max(ours.peak(), theirs.peak());
  }
  if (metrics.special_mismatches > 0) difference.distance = HUGE_VAL;
  metrics.within_1e3 = 1 - static_cast<double>(beyond + metrics.special_mismatches) /
                               static_cast<double>(std::max<Index>(device.size(), 1));
  difference.metrics = metrics;
  difference.whole_numbers = whole_numbers;
  difference.far_apart = static_cast<double>(far_apart) / static_cast<double>(std::max<Index>(counted, 1));
  return difference;
}

/// The other orders of `golden`'s axes under which it may be the twin of a tensor of `shape`.
std::vector<Tensor> transposes(const Tensor& golden, const Shape& shape, Layout layout) {
  constexpr int kMostAxes = 5;
  const Shape& own = golden.shape();
  if (golden.rank() < 2 || golden.rank() > kMostAxes) return {};
  if (own == shape) {
    if (layout == Layout::alike || golden.extent(-1) != golden.extent(-2)) return {};
    return {golden.transposed()};
  }
  std::vector<Tensor> found;
  std::vector<int> order(own.size());
  std::iota(order.begin(), order.end(), 0);
  while (std::ranges::next_permutation(order).found) {
    Tensor permuted = golden.permuted(order);
    if (permuted.shape() == shape && !permuted.is_row_major()) found.push_back(std::move(permuted));
  }
  return found;
}

Difference by_values(Tensor device, Tensor golden, Layout layout) {
  if (layout == Layout::last_position && device.size() != golden.size()) {
    Tensor& longer = device.size() > golden.size() ? device : golden;
    if (longer.rank() >= 2 && longer.size() > 0) longer = longer.sliced(-2, longer.extent(-2) - 1, 1);
  }
  Difference best;
  if (device.size() != golden.size()) return best;
  best = by_elements(device, golden);
  // Tensors that have nothing to do with each other are about √2 apart.
  if (best.distance < 0.25) return best;
  for (const Tensor& transposed : transposes(golden, device.shape(), layout)) {
    Difference other = by_elements(device, transposed);
    other.transposed = true;
    other.golden.shape = golden.shape();
    if (other.distance < best.distance / 2) best = other;
  }
  return best;
}

Figures figures_of(const Summary& summary) {
  const auto known = [](std::optional<double> x) { return x.value_or(Figures::kUnknown); };
  return {summary.dtype,      summary.shape,       known(summary.min),
          known(summary.max), known(summary.mean), known(summary.norm)};
}

bool has_mask(const Summary& summary) {
  return summary.has_negative_infinity || is_mask_value(summary.min.value_or(0));
}

Difference by_statistics(const Summary& device, const Summary& golden) {
  Difference difference;
  difference.device = figures_of(device);
  difference.golden = figures_of(golden);
  if (!device.is_known() || !golden.is_known() || element_count(device.shape) != element_count(golden.shape))
    return difference;
  difference.basis = Difference::Basis::statistics;
  Figures a = difference.device, b = difference.golden;
  const bool masked = has_mask(device) && has_mask(golden);
  if (masked) {
    a.min = a.mean = a.norm = b.min = b.mean = b.norm = Figures::kUnknown;
    if (is_mask_value(a.max) || is_mask_value(b.max)) a.max = b.max = Figures::kUnknown;
  }
  const auto count = static_cast<double>(element_count(a.shape));
  const double peak = std::fmax(std::fmax(-a.min, std::abs(a.max)), std::fmax(-b.min, std::abs(b.max)));
  difference.scale = std::fmax(a.norm, b.norm);
  if (std::isnan(difference.scale)) difference.scale = std::fmax(peak * std::sqrt(count) / 4, 0);
  difference.identical = true;
  const auto weigh = [&](double x, double y, double against, double slack) {
    if (!(std::abs(x - y) > 0)) return;
    difference.identical = false;
    if (against > 0) difference.distance = std::max(difference.distance, std::abs(x - y) / against - slack);
  };
  // A mean or a norm was summed in fp32, in an order of the device's own, and rounded to the dtype.
  const double slack = unit_roundoff(a.dtype) + unit_roundoff(b.dtype) +
                       std::max(std::sqrt(count), count / 1000) * unit_roundoff(DType::fp32);
  weigh(a.min, b.min, peak, 0);
  weigh(a.max, b.max, peak, 0);
  weigh(a.norm, b.norm, difference.scale, slack);
  weigh(a.mean, b.mean, difference.scale / std::sqrt(count), slack);
  difference.distance = std::min(difference.distance, 2.0);
  if (device.has_nan != golden.has_nan || device.has_positive_infinity != golden.has_positive_infinity ||
      (!masked && device.has_negative_infinity != golden.has_negative_infinity)) {
    difference.identical = false;
    difference.distance = HUGE_VAL;
  }
  return difference;
}

void add_checksums(const TracedTensor& device, const TracedTensor& golden, Difference& difference) {
  const auto kind = [](const TracedTensor& tensor) {
    return tensor.checksum.substr(0, tensor.checksum.find(':'));
  };
  if (device.checksum.empty() || kind(device) != kind(golden) ||
      difference.device.dtype != difference.golden.dtype ||
      difference.device.shape != difference.golden.shape)
    return;
  difference.checksums_agree = device.checksum == golden.checksum;
  difference.identical = *difference.checksums_agree;
  if (difference.identical) difference.distance = 0;
  if (!difference.is_known()) difference.basis = Difference::Basis::checksums;
}

}  // namespace

std::uint64_t Difference::fingerprint() const {
  // The last bits of a norm depend on the order of the elements.
  const std::array<float, 7> parts = {static_cast<float>(element_count(device.shape)),
                                      static_cast<float>(device.min),
                                      static_cast<float>(device.max),
                                      static_cast<float>(device.norm),
                                      static_cast<float>(golden.min),
                                      static_cast<float>(golden.max),
                                      static_cast<float>(golden.norm)};
  return stable_hash({reinterpret_cast<const char*>(parts.data()), sizeof parts});
}

Figures outline_of(const TracedTensor& tensor) {
  if (tensor.source.statistics) return figures_of(listed_summary(tensor));
  const Tensor loaded = tensor.source.load();
  return {loaded.dtype(), loaded.shape()};
}

Difference difference_of(const TracedTensor& device, const TracedTensor& golden, Layout layout) {
  Difference difference;
  if (device.source.saved && golden.source.saved) {
    difference = by_values(device.source.load(), golden.source.load(), layout);
    if (difference.is_known()) return difference;
    difference.device = outline_of(device);
    difference.golden = outline_of(golden);
  } else {
    // Figures from two indexes were made alike, so those are preferred.
    const auto summary = [](const TracedTensor& tensor) {
      const Summary listed = listed_summary(tensor);
      return listed.is_known() ? listed : summarize(tensor);
    };
    difference = by_statistics(summary(device), summary(golden));
    add_checksums(device, golden, difference);
  }
  difference.sizes_differ = element_count(difference.device.shape) != element_count(difference.golden.shape);
  if (difference.sizes_differ) difference.distance = HUGE_VAL;
  return difference;
}

double unit_roundoff(DType dtype) {
  return is_float(dtype) ? std::ldexp(1.0, -format_of(dtype).fraction_bits - 1) : 0;
}

}  // namespace opcheck::compare
