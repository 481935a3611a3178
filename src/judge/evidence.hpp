#pragma once

#include "judge/rule.hpp"
#include "opcheck/report.hpp"

namespace opcheck {

/// The place in Evidence::ulps that counts all larger errors.
constexpr std::size_t kLastUlpBin = 25;

/// Reduces judged elements of `expected` to what the plots need. They show the error against the input
/// named `against`, or against the exact result if that is empty.
Evidence evidence_of(std::vector<Element> sample, const std::vector<Element>& notable, const Output& expected,
                     const Arguments& arguments, const std::string& against);

/// The magnitude from which values lie so far beyond the others that one axis cannot show both, as with
/// attention masks beside scores. Infinity if no value does.
double outlier_magnitude(const std::vector<Evidence::Point>& points);

}  // namespace opcheck
