#include "runner/check/totals.hpp"

namespace opcheck {
namespace {

bool is_part(const RunInfo& run) { return run.shard && run.shard->count > 1; }

Totals totals_of(const Report& report) {
  Totals totals;
  for (const Result& result : report.results) totals.add(result);
  return totals;
}

}  // namespace

std::string_view to_string(Verdict verdict) {
  constexpr std::array<std::string_view, 5> kNames = {"pass", "warn", "fail", "skip", "error"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

void Totals::add(const Result& result) {
  ++counts_.at(static_cast<std::size_t>(result.verdict));
  if (result.generated_inputs) ++generated_;
  if (result.sampled) ++sampled_;
  if (result.verdict < Verdict::skip && result.work == 0) lacks_work_ = true;
  if (!result.details.empty()) has_details_ = true;
  work_ += result.work;
  if (!result.unchecked) {
    checked_work_ += result.work;
    return;
  }
  has_unchecked_ = true;
  if (result.verdict == Verdict::skip) has_unchecked_skip_ = true;
  if (!result.unchecked->concern.empty()) has_concern_ = true;
}

std::optional<double> Totals::work_checked() const {
  if (lacks_work_) return std::nullopt;
  return work_ > 0 ? checked_work_ / work_ : 0;
}

bool Totals::unchecked_work_matters(const RunInfo& run) const {
  constexpr double kLeastChecked = 0.99;
  // A shard does not know the work of the others, so its share waits for the merge.
  return has_concern_ || (has_unchecked_ && !is_part(run) && work_checked().value_or(1) < kLeastChecked);
}

int Totals::exit_status(const RunInfo& run, const ExitPolicy& policy) const {
  if (count(Verdict::fail) > 0 || (policy.fail_on_warn && count(Verdict::warn) > 0) ||
      (policy.fail_on_skip && has_unchecked_skip_))
    return 1;
  if (count(Verdict::error) > 0 || (!policy.allow_unchecked && unchecked_work_matters(run))) return 3;
  return count(Verdict::pass) + count(Verdict::warn) == 0 && !is_part(run) ? 2 : 0;
}

std::int64_t Report::count(Verdict verdict) const { return totals_of(*this).count(verdict); }
std::int64_t Report::generated() const { return totals_of(*this).generated(); }
std::optional<double> Report::work_checked() const { return totals_of(*this).work_checked(); }
bool Report::unchecked_work_matters() const { return totals_of(*this).unchecked_work_matters(*this); }
int Report::exit_status(const ExitPolicy& policy) const {
  return totals_of(*this).exit_status(*this, policy);
}

}  // namespace opcheck
