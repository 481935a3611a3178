#pragma once

#include <cstddef>
#include <vector>

#include "runner/check/packed_report.hpp"

namespace opcheck {

/// The warnings and failures that share an operator, direction and cause, as places in Report::results.
struct FindingGroup {
  std::vector<std::size_t> results;
  std::size_t example = 0;  ///< The worst
};

/// In the order of LossEffects::rank, but known losses of stock libraries come last.
std::vector<FindingGroup> findings_of(const PackedReport& report);

/// For each result, whether its evidence is written. Only a few of each finding are, to keep reports small.
std::vector<bool> results_with_plots(const PackedReport& report, const std::vector<FindingGroup>& findings);

}  // namespace opcheck
