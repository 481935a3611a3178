#pragma once

#include <algorithm>
#include <vector>

namespace opcheck {

/// The upper of the middle two, and 0 of no values.
inline double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return values.empty() ? 0 : *middle;
}

}  // namespace opcheck
