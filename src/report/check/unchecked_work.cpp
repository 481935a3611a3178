#include "report/check/unchecked_work.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "base/counted.hpp"

namespace opcheck {

std::vector<UncheckedGroup> unchecked_work(const PackedReport& report) {
  const double all = report.results.totals().work();
  std::vector<UncheckedGroup> groups;
  std::map<std::string, std::size_t> places;
  for (std::size_t i = 0; i < report.results.size(); ++i) {
    const Result result = report.results[i];
    if (!result.unchecked) continue;
    // A measured call's message holds its own counts, and an error's its own file.
    const bool has_own_message = result.metrics || result.verdict == Verdict::error;
    const std::string key = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", result.op, result.backward, result.backend,
                                        has_own_message ? "" : result.message, result.unchecked->remedy,
                                        result.unchecked->concern);
    const auto [place, added] = places.emplace(key, groups.size());
    if (added) groups.push_back({i, 0, 0, *result.unchecked});
    UncheckedGroup& group = groups[place->second];
    ++group.calls;
    group.share += all > 0 ? result.work / all : 0;
    if (result.work > report.results[group.example].work) group.example = i;
  }
  std::ranges::stable_sort(groups, std::greater(), &UncheckedGroup::share);
  return groups;
}

std::string sampling_note(const PackedReport& report) {
  double share = 0;
  for (const Result& result : report.results) share += result.sampled.value_or(0);
  return fmt::format(
      "{} passed on a sample, of {} of the elements on average. A fault in only a few elements may lie "
      "outside it.",
      counted(report.sampled(), "large call"), percentage(share / static_cast<double>(report.sampled())));
}

std::string percentage(double share) {
  constexpr double kLeastShown = 0.001;
  if (share > 0 && share < kLeastShown) return "under 0.1%";
  if (share > 1 - kLeastShown && share < 1) return "over 99.9%";
  return fmt::format("{}%", std::round(share * 1000) / 10);
}

}  // namespace opcheck
