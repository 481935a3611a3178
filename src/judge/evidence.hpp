#pragma once

#include "judge/rule.hpp"
#include "opcheck/report.hpp"

namespace opcheck {

/// Boils judged elements of `expected` down to what the plots need. They show the error against the input
/// named `against`, or against the exact result if that is empty.
Evidence evidence_of(std::vector<Element> sample, const std::vector<Element>& notable, const Output& expected,
                     const Arguments& arguments, const std::string& against);

}  // namespace opcheck
