#include "opcheck/report.hpp"

#include <algorithm>
#include <array>

namespace opcheck {
namespace {

bool is_part(const Report& report) { return report.shard && report.shard->count > 1; }

}  // namespace

std::string_view to_string(Verdict verdict) {
  constexpr std::array<std::string_view, 5> kNames = {"pass", "warn", "fail", "skip", "error"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

std::int64_t Report::count(Verdict verdict) const {
  return std::count_if(results.begin(), results.end(),
                       [verdict](const Result& result) { return result.verdict == verdict; });
}

std::int64_t Report::generated() const {
  return std::count_if(results.begin(), results.end(),
                       [](const Result& result) { return result.generated_inputs; });
}

std::optional<double> Report::work_checked() const {
  double checked = 0;
  double all = 0;
  for (const Result& result : results) {
    if (result.verdict < Verdict::skip && result.work == 0) return std::nullopt;
    if (!result.unchecked) checked += result.work;
    all += result.work;
  }
  return all > 0 ? checked / all : 0;
}

bool Report::unchecked_work_matters() const {
  constexpr double kLeastChecked = 0.99;
  bool any = false;
  for (const Result& result : results) {
    if (result.unchecked && !result.unchecked->concern.empty()) return true;
    any = any || result.unchecked.has_value();
  }
  // A shard does not know the work of the others, so its share waits for the merge.
  return any && !is_part(*this) && work_checked().value_or(1) < kLeastChecked;
}

int Report::exit_status(const ExitPolicy& policy) const {
  const auto is_unchecked_skip = [](const Result& r) { return r.unchecked && r.verdict == Verdict::skip; };
  if (count(Verdict::fail) > 0 || (policy.fail_on_warn && count(Verdict::warn) > 0) ||
      (policy.fail_on_skip && std::ranges::any_of(results, is_unchecked_skip)))
    return 1;
  if (count(Verdict::error) > 0 || (!policy.allow_unchecked && unchecked_work_matters())) return 3;
  return count(Verdict::pass) + count(Verdict::warn) == 0 && !is_part(*this) ? 2 : 0;
}

}  // namespace opcheck
