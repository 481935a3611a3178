#pragma once

#include <cstddef>
#include <vector>

#include "opcheck/report.hpp"

namespace opcheck {

/// The warnings and failures that share an operator, direction and cause, as places in Report::results.
struct FindingGroup {
  std::vector<std::size_t> results;
  std::size_t example = 0;  ///< The worst
};

/// Failures before warnings, each in order of first appearance.
std::vector<FindingGroup> findings_of(const Report& report);

/// For each result, whether its evidence is written. A fault in every call must not make a report huge.
std::vector<bool> illustrated(const Report& report, const std::vector<FindingGroup>& findings);

}  // namespace opcheck
