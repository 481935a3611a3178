#pragma once

#include <array>
#include <string>
#include <vector>

#include "regression/baseline.hpp"

namespace opcheck {

/// What became of a case. Those up to `lost` are regressions.
enum class Change : unsigned char {
  new_failure,
  new_warning,
  worse,  ///< A known failure or warning that grew clearly, or has another cause
  drift,
  lost,  ///< It vanished, or turned into a skip
  fixed,
  improved,
  known,
  added,
  redefined,  ///< Its inputs changed, so its errors were not compared
  unchanged,
};

struct ChangeNames {
  std::string_view key;  ///< For programs
  std::string_view title;
};

/// In the order of the enum.
constexpr auto kChanges = std::to_array<ChangeNames>({{"new_failure", "new failures"},
                                                      {"new_warning", "new warnings"},
                                                      {"worse", "known but worse"},
                                                      {"drift", "drift"},
                                                      {"lost", "no longer checked"},
                                                      {"fixed", "fixed"},
                                                      {"improved", "improved"},
                                                      {"known", "known"},
                                                      {"added", "new cases"},
                                                      {"redefined", "other inputs"},
                                                      {"unchanged", "unchanged"}});

inline const ChangeNames& names_of(Change change) { return kChanges.at(static_cast<std::size_t>(change)); }
inline bool is_regression(Change change) { return change <= Change::lost; }

struct Outcome {
  Change change = Change::unchanged;
  std::optional<Entry> before;
  std::optional<Entry> after;      ///< Nothing if the case vanished
  const Result* result = nullptr;  ///< Behind `after`
  std::string detail;              ///< What changed, in words

  [[nodiscard]] const Entry& latest() const { return after ? *after : before.value(); }
};

/// A run against a baseline. It points into the run's report.
struct Comparison {
  std::vector<Outcome> outcomes;  ///< In the run's order, and then the cases that vanished
  std::vector<std::string> notes;
  std::int64_t left_out = 0;  ///< Entries outside the run's selection, shard or backends

  [[nodiscard]] std::vector<const Outcome*> with(Change change) const;
  [[nodiscard]] std::int64_t regressions() const;
};

/// `fail_on_warn` lets a new case's warning count as a regression. The settings must agree.
Comparison compare(const Baseline& baseline, const Report& report, const RunRecord& run_record,
                   bool fail_on_warn);

/// The baseline that accepts the compared run. Entries that have not clearly changed stay as they are, so
/// that slow growth is still measured from the first figure. `reason` goes to what is newly accepted.
Baseline updated(Baseline baseline, const Comparison& comparison, const Report& report,
                 const std::string& reason);

}  // namespace opcheck
