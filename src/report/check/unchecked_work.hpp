#pragma once

#include <string>
#include <vector>

#include "runner/check/packed_report.hpp"

namespace opcheck {

/// The unchecked results of one operator and backend that have the same reason.
struct UncheckedGroup {
  std::size_t example = 0;  ///< The position of the largest among the report's results
  std::int64_t calls = 0;
  double share = 0;  ///< Of all the report's work
  Unchecked unchecked;
};

/// Largest first.
std::vector<UncheckedGroup> unchecked_work(const PackedReport& report);

/// Says how many results rest on a sample. There must be some.
std::string sampling_note(const PackedReport& report);

/// "12.5%", and never "100%" or "0%" for a share that is only close to that.
std::string percentage(double share);

}  // namespace opcheck
