#pragma once

#include <array>

#include "opcheck/report.hpp"

namespace opcheck {

/// Counts and sums over a run's results, and the exit status that follows. See Report for their meaning.
class Totals {
 public:
  void add(const Result& result);

  [[nodiscard]] std::int64_t count(Verdict verdict) const {
    return counts_.at(static_cast<std::size_t>(verdict));
  }
  [[nodiscard]] std::int64_t generated() const { return generated_; }
  [[nodiscard]] std::int64_t sampled() const { return sampled_; }
  [[nodiscard]] bool has_details() const { return has_details_; }
  [[nodiscard]] double work() const { return work_; }
  [[nodiscard]] std::optional<double> work_checked() const;
  [[nodiscard]] bool unchecked_work_matters(const RunInfo& run) const;
  [[nodiscard]] int exit_status(const RunInfo& run, const ExitPolicy& policy) const;

 private:
  std::array<std::int64_t, 5> counts_{};
  std::int64_t generated_ = 0;
  std::int64_t sampled_ = 0;
  double work_ = 0;
  double checked_work_ = 0;
  bool lacks_work_ = false;
  bool has_unchecked_ = false;
  bool has_unchecked_skip_ = false;
  bool has_details_ = false;
  bool has_concern_ = false;
};

}  // namespace opcheck
