#include "analysis/show/inspection.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "ops/masks.hpp"

namespace opcheck {
namespace {

constexpr int kMostBins = 10;

std::vector<Bin> even_bins(double low, double high, bool whole) {
  double step = high / kMostBins - low / kMostBins;
  if (whole) step = std::floor(step) + 1;
  std::vector<Bin> bins{{low}};
  for (int i = 1; i < kMostBins; ++i) {
    const double edge = 2 * (low / 2 + i * (step / 2));
    if (edge > bins.back().low && edge <= high) bins.push_back({edge});
  }
  return bins;
}

std::vector<Bin> power_bins(double smallest, double largest) {
  const int first = std::ilogb(smallest);
  const int last = std::ilogb(largest);
  std::vector<Bin> bins;
  for (int power = first; power <= last; power += (last - first) / kMostBins + 1)
    bins.push_back({std::ldexp(1.0, power)});
  return bins;
}

/// The lowest of a tensor's finite values, apart from any masks far below them.
struct DataRange {
  double low = HUGE_VAL;
  std::optional<double> highest_mask = {};
};

DataRange data_range(const Tensor& tensor, double min, double max) {
  if (!is_float(tensor.dtype()) || !is_mask_value(min) || is_mask_value(max)) return {min};
  DataRange range;
  for_each_value(tensor, [&](double x) {
    if (!std::isfinite(x)) return;
    if (is_mask_value(x)) {
      range.highest_mask = std::max(x, range.highest_mask.value_or(x));
    } else {
      range.low = std::min(range.low, x);
    }
  });
  const double mask = range.highest_mask.value_or(min);
  const double rest = std::max(-range.low, max);
  return rest < -mask / 2 && stands_apart(mask, rest) ? range : DataRange{min};
}

/// Masks get one bin in each histogram, so that the others show the data.
void make_bins(const Tensor& tensor, Inspection& found) {
  const Summary& summary = found.summary;
  if (!summary.min) return;
  const DataRange data = data_range(tensor, *summary.min, *summary.max);
  found.values = even_bins(data.low, *summary.max, !is_float(summary.dtype));
  const double largest = std::max(-data.low, *summary.max);
  if (summary.smallest && is_float(summary.dtype) && *summary.smallest <= largest)
    found.magnitudes = power_bins(*summary.smallest, largest);
  if (!data.highest_mask) return;
  found.values.insert(found.values.begin(), Bin{*summary.min});
  found.magnitudes.push_back({std::ldexp(1.0, std::ilogb(*data.highest_mask))});
}

void count(std::vector<Bin>& bins, double x) {
  ++(std::ranges::upper_bound(bins, x, {}, &Bin::low) - 1)->count;
}

/// Python's rules: negative numbers count from the end, and a range is clipped.
Tensor range_of(const Tensor& tensor, int axis, const std::vector<std::optional<Index>>& parts) {
  const Index extent = tensor.shape()[axis];
  const Index step = std::clamp(parts.size() > 2 ? parts[2].value_or(1) : 1, -extent - 1, extent + 1);
  if (step == 0) reject("a step is 0");
  const Index least = step > 0 ? 0 : -1;
  const auto bound = [&](std::optional<Index> given, bool is_start) {
    if (!given) return (step > 0) == is_start ? least : extent + least;
    return std::clamp(*given < 0 ? *given + extent : *given, least, extent + least);
  };
  const Index start = bound(parts[0], true);
  const Index span = (bound(parts[1], false) - start) * (step > 0 ? 1 : -1);
  return tensor.sliced(axis, start, span > 0 ? divide_up(span, std::abs(step)) : 0, step);
}

Tensor apply_slice(Tensor tensor, std::string_view slice) {
  if (slice.starts_with('[') && slice.ends_with(']')) slice = slice.substr(1, slice.size() - 2);
  std::vector<std::string> items = split(slice, ',');
  if (const auto dots = std::ranges::find(items, "..."); dots != items.end())
    items.insert(items.erase(dots), std::max<Index>(tensor.rank() + 1 - std::ssize(items), 0), ":");
  if (std::ssize(items) > tensor.rank()) reject("it names {} axes", items.size());
  items.resize(tensor.rank(), ":");
  Shape kept;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    std::vector<std::optional<Index>> parts;
    for (const std::string& part : split(items[axis], ':')) {
      if (!parts.emplace_back(parse_integer(part)) && !part.empty()) reject("'{}' is not an integer", part);
    }
    if (parts.empty() || parts.size() > 3) reject("'{}' is neither an index nor a range", items[axis]);
    if (parts.size() > 1) {
      tensor = range_of(tensor, axis, parts);
      kept.push_back(tensor.shape()[axis]);
      continue;
    }
    const Index extent = tensor.shape()[axis];
    const Index index = parts[0].value();
    if (index < -extent || index >= extent) reject("axis {} has no index {}", axis, index);
    tensor = tensor.sliced(axis, index < 0 ? index + extent : index, 1);
  }
  return tensor.reshaped(kept);
}

}  // namespace

Inspection inspect(const Tensor& tensor) {
  Inspection found{summarize(tensor), {}, {}, {}};
  make_bins(tensor, found);
  Index position = 0;
  for_each_value(tensor, [&](double x) {
    if (std::isfinite(x)) {
      count(found.values, x);
      if (x != 0 && !found.magnitudes.empty()) count(found.magnitudes, std::abs(x));
    } else if (!found.first_special) {
      found.first_special = unravel(position, tensor.shape());
    }
    ++position;
  });
  return found;
}

Tensor sliced_as(const Tensor& tensor, const std::string& slice) {
  try {
    return apply_slice(tensor, trimmed(slice));
  } catch (const Error& error) {
    reject("--slice '{}' does not fit the shape {}: {}. Write it as in NumPy, such as 0,:4,8:16", slice,
           to_string(tensor.shape()), error.what());
  }
}

}  // namespace opcheck
