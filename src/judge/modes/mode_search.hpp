#pragma once

// Whether a device's way of multiplying explains errors that the ordinary budget does not allow.
// docs/devices.md describes the search.

#include <vector>

#include "judge/modes/candidates.hpp"
#include "judge/modes/likeness.hpp"

namespace opcheck {

/// A budget to hold the whole output against, and what it means if every element is within it.
struct ModeTrial {
  Output expected;
  Rule rule;
  std::string name;
  std::string turn_off;
  Diagnosis finding;    ///< With the verdict `pass` if the mode is permitted
  bool is_reproduced;   ///< The mode gives the sampled outputs themselves
  bool has_own_values;  ///< The formula has the mode's own values, so a bias against it is not the mode's
};

class ModeSearch {
 public:
  /// A candidate, and how near its best model comes to the sample.
  struct Scored {
    ModeCandidate candidate;
    Likeness best = {};
    bool covers_size = false;
    bool covers_drift = false;
    bool has_outlier = false;
    bool tried = false;
  };

  explicit ModeSearch(const FaultyOutput& faulty);

  /// The next that the sample supports, from the strongest evidence to the weakest.
  std::optional<ModeTrial> next();

 private:
  std::optional<ModeTrial> first(bool (*is_wanted)(const Scored&), bool is_reproduced);

  const FaultyOutput& faulty_;
  std::vector<Scored> candidates_;
  std::size_t violations_ = 0;  ///< In the sample
  bool has_seen_mode_ = false;
  bool has_seen_values_ = false;  ///< The very rounding of the factors is known, so no wider budget is due
  std::optional<bool> has_other_cause_;
};

/// As diagnose(), with the known losses and algorithms of libraries too. Where the noise of a permitted mode
/// hides the cause, it looks again with that noise allowed.
std::optional<Diagnosis> diagnose_on_device(const FaultyOutput& faulty);

}  // namespace opcheck
