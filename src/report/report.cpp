#include "opcheck/report.hpp"

#include <algorithm>
#include <array>

namespace opcheck {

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

int Report::exit_status(bool fail_on_warn) const {
  if (count(Verdict::fail) > 0 || (fail_on_warn && count(Verdict::warn) > 0)) return 1;
  if (count(Verdict::error) > 0) return 3;
  const bool is_part = shard && shard->count > 1;  // The others may hold all that can be checked
  return count(Verdict::pass) + count(Verdict::warn) == 0 && !is_part ? 2 : 0;
}

}  // namespace opcheck
