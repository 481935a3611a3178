#pragma once

#include <string>
#include <vector>

#include "runner/check/packed_report.hpp"

namespace opcheck {

/// The calls that a permitted mode explains. The mode's error is the largest among them.
struct ModeGroup {
  ProductMode mode;
  std::int64_t calls = 0;

  /// Such as "TF32 in 23 calls: relative error up to 0.04%. To turn it off, set ...".
  [[nodiscard]] std::string sentence() const;
};

/// Each list is in order of first appearance.
struct DeviceSummary {
  explicit DeviceSummary(const PackedReport& report);

  std::vector<std::string> profiles;
  std::vector<ModeGroup> modes;
};

}  // namespace opcheck
