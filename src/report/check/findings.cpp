#include "report/check/findings.hpp"

#include <algorithm>
#include <map>
#include <tuple>

namespace opcheck {

std::vector<FindingGroup> findings_of(const Report& report) {
  const auto severity = [&](std::size_t i) {
    const Result& r = report.results[i];
    return std::tuple(r.verdict, r.evidence.has_value(), r.metrics ? r.metrics->budget_used : 0);
  };
  std::vector<FindingGroup> findings;
  std::map<std::tuple<std::string, bool, std::string>, std::size_t> places;
  for (std::size_t i = 0; i < report.results.size(); ++i) {
    const Result& r = report.results[i];
    if (r.verdict != Verdict::warn && r.verdict != Verdict::fail) continue;
    const auto [place, added] = places.try_emplace({r.op, r.backward, r.cause}, findings.size());
    if (added) findings.push_back({{}, i});
    FindingGroup& finding = findings[place->second];
    finding.results.push_back(i);
    if (severity(i) > severity(finding.example)) finding.example = i;
  }
  std::stable_partition(findings.begin(), findings.end(), [&](const FindingGroup& finding) {
    return report.results[finding.example].verdict == Verdict::fail;
  });
  return findings;
}

std::vector<bool> results_with_plots(const Report& report, const std::vector<FindingGroup>& findings) {
  constexpr std::size_t kPerFinding = 20;
  std::vector<bool> chosen(report.results.size());
  for (const FindingGroup& finding : findings) {
    chosen[finding.example] = true;
    for (std::size_t i = 0; i < std::min(finding.results.size(), kPerFinding); ++i)
      chosen[finding.results[i]] = true;
  }
  return chosen;
}

}  // namespace opcheck
