#pragma once

#include <vector>

#include "runner/sweep/scan.hpp"
#include "runner/sweep/sweep.hpp"

namespace opcheck::exhaustive {

std::optional<Point> point_of(const NumberLine& line, const std::optional<Element>& element);

/// Gathers what is amiss in the cells into a few ranges, and has the judge give each its verdict and cause.
std::vector<InputRange> ranges_of(const Trial& trial, const std::vector<Cell>& cells);

}  // namespace opcheck::exhaustive
