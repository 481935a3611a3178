// Operators that count elements, or look them up in a set.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.hpp"
#include "ops/families.hpp"
#include "ops/host.hpp"
#include "ops/shapes.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck {
namespace {

/// The ends of a histogram. Equal ends stand for the range of the data.
std::pair<double, double> histogram_range(const Arguments& a, const std::vector<double>& values) {
  double low = a.real("min");
  double high = a.real("max");
  if (low == high && !values.empty()) {
    low = std::ranges::min(values);
    high = std::ranges::max(values);
  }
  if (!(low <= high && std::isfinite(high - low))) reject("the range from {} to {} has no bins", low, high);
  return low == high ? std::pair(low - 1, high + 1) : std::pair(low, high);
}

/// An element's bin is the floor of (x - min)·bins / (max - min). Where rounding could carry that over an
/// edge, either bin is right, so the counts under test decide as far as such elements allow.
Output histc(const Arguments& a) {
  const Tensor x = a.tensor("input");
  const Index bins = table_size(a.integers("bins", 1, 1)[0]);
  const std::vector<double> values = x.values();
  const auto [low, high] = histogram_range(a, values);
  const DType arithmetic = is_float(x.dtype()) ? x.dtype() : DType::fp64;
  const auto is_exact = [&](double step) { return round_to(arithmetic, step) == step; };
  const bool has_exact_ends = is_exact(low) && is_exact(high) && is_exact(high - low);
  const auto count = static_cast<double>(bins);
  const double most_doubt =
      4 * ulp(arithmetic, 1) * count * std::max(std::abs(low), std::abs(high)) / (high - low);

  // The counts if each doubtful element takes its lower bin, and if each takes its higher one.
  std::vector<double> lower(bins);
  std::vector<double> higher(bins);
  for (const double value : values) {
    if (!(value >= low && value <= high)) continue;
    const double place = (value - low) * count / (high - low);
    const bool is_sure = has_exact_ends && place == std::floor(place) && is_exact(value - low) &&
                         is_exact((value - low) * count);
    const double doubt = is_sure ? 0 : most_doubt;
    ++lower[static_cast<Index>(std::clamp(place - doubt, 0.0, count - 1))];
    ++higher[static_cast<Index>(std::clamp(place + doubt, 0.0, count - 1))];
  }
  std::partial_sum(lower.begin(), lower.end(), lower.begin());
  std::partial_sum(higher.begin(), higher.end(), higher.begin());
  const Tensor* claimed = claimed_output(a, 0);
  std::vector<double> counts(bins);
  double before = 0;
  for (Index bin = 0; bin < bins; ++bin) {
    const double said =
        claimed != nullptr && claimed->size() == bins ? static_cast<double>(claimed->at(bin)) : 0;
    const double through =
        std::fmin(std::fmax(std::round(before + std::fmax(said, 0)), higher[bin]), lower[bin]);
    counts[bin] = through - before;
    before = through;
  }
  return exactly(constants(Tensor::of(DType::fp64, {bins}, counts)));
}

Output bincount(const Arguments& a) {
  const Shape positions = integers_of(a.tensor("input"));
  if (a.tensor("input").rank() != 1 || std::ranges::any_of(positions, [](Index i) { return i < 0; }))
    reject("the input must be a vector of integers that are not negative");
  const long double highest = positions.empty() ? -1 : std::ranges::max(positions);
  const Index length = table_size(std::max<long double>(highest + 1, a.integer("minlength")));
  if (a.has("weights"))
    return scatter_add(a.expr("weights").reshaped({std::ssize(positions)}), 0, positions, length);
  Shape counts(length);
  for (const Index position : positions) ++counts[position];
  return exactly(constants(Tensor::of_indices({length}, counts)));
}

Output isin(const Arguments& a) {
  const Tensor x = a.tensor("input");
  const Tensor tests = a.tensor("test_elements");
  // A number beside a tensor of floats is rounded to that tensor's dtype.
  const auto rounded = [](const Tensor& own, const Tensor& other) {
    const bool gives_way =
        is_float(other.dtype()) && (!is_float(own.dtype()) || (own.rank() == 0 && other.rank() > 0));
    return gives_way ? own.converted(other.dtype()) : own;
  };
  const Tensor listed = rounded(tests, x);
  std::vector<long double> members;
  members.reserve(table_size(listed.size()));
  for (Index i = 0, count = listed.size(); i < count; ++i) {
    if (const long double member = listed.at(i); !std::isnan(member)) members.push_back(member);
  }
  std::ranges::sort(members);
  const bool inverts = a.flag("invert");
  const Tensor asked = rounded(x, tests);
  return exactly(constants(pairwise(asked, asked, DType::boolean, [&](long double value, long double) {
    return (!std::isnan(value) && std::ranges::binary_search(members, value)) != inverts ? 1 : 0;
  })));
}

/// The number of elements of a sorted row that come before each value.
Output searchsorted(const Arguments& a) {
  const Tensor sorted = a.tensor("sorted_sequence");
  Tensor x = a.tensor("input");
  if (x.rank() == 0 && is_float(sorted.dtype())) x = x.converted(sorted.dtype());
  if (sorted.rank() == 0 ||
      (sorted.rank() > 1 && without_last(sorted.shape(), 1) != without_last(x.shape(), 1)))
    reject("values of shape {} have no rows in {}", to_string(x.shape()), to_string(sorted.shape()));
  const bool after_equals = a.flag("right") || a.text("side") == "right";
  const Index length = sorted.extent(-1);
  const auto is_before = [](long double p, long double q) { return std::isnan(q) ? !std::isnan(p) : p < q; };
  std::vector<long double> rows(table_size(sorted.size()));
  for (Index i = 0; i < std::ssize(rows); ++i) {
    rows[i] = sorted.at(i);
    if (std::isnan(rows[i]) || (i % length > 0 && rows[i] < rows[i - 1]))
      decline("its sequence is not sorted or holds NaN, so its result is not defined");
  }
  Shape places(table_size(x.size()));
  for (Index i = 0; i < std::ssize(places); ++i) {
    const auto row = rows.begin() + (sorted.rank() > 1 ? i / x.extent(-1) * length : 0);
    places[i] = (after_equals ? std::upper_bound(row, row + length, x.at(i), is_before)
                              : std::lower_bound(row, row + length, x.at(i), is_before)) -
                row;
  }
  Output output = exactly(constants(Tensor::of_indices(x.shape(), places)));
  output.any_dtype = a.flag("out_int32");
  return output;
}

}  // namespace

std::vector<Operator> counting_operators() {
  return {
      Operator{"histc", "Tensor input, bins=100, min=0, max=0", histc, Yields::promoted}.reading_outputs(),
      {"bincount", "Tensor input, Tensor weights=None, minlength=0", bincount, Yields::accumulated},
      {"searchsorted", "Tensor sorted_sequence, Operand input, out_int32=False, right=False, side=None",
       searchsorted, Yields::index},
      {"isin", "Operand input, Operand test_elements, invert=False", isin, Yields::boolean},
  };
}

}  // namespace opcheck
