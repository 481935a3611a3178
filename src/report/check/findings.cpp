#include "report/check/findings.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "report/check/loss_effects.hpp"

namespace opcheck {

std::vector<FindingGroup> findings_of(const PackedReport& report) {
  const LossEffects effects(report);
  std::vector<std::tuple<Verdict, bool, double>> worst;
  std::vector<FindingGroup> findings;
  std::map<std::tuple<std::string, bool, std::string, std::string>, std::size_t> places;
  for (std::size_t i = 0; i < report.results.size(); ++i) {
    if (report.results.verdict(i) != Verdict::warn && report.results.verdict(i) != Verdict::fail) continue;
    const Result r = report.results[i];
    const std::tuple severity(r.verdict, r.evidence.has_value(), r.metrics ? r.metrics->budget_used : 0);
    const auto [place, added] = places.try_emplace({r.op, r.backward, r.cause, r.stock}, findings.size());
    if (added) {
      findings.push_back({{}, i});
      worst.push_back(severity);
    }
    FindingGroup& finding = findings[place->second];
    finding.results.push_back(i);
    if (severity > worst[place->second]) {
      finding.example = i;
      worst[place->second] = severity;
    }
  }
  effects.sort(findings, &FindingGroup::results);
  std::stable_partition(findings.begin(), findings.end(), [&](const FindingGroup& finding) {
    return report.results[finding.example].stock.empty();
  });
  return findings;
}

std::vector<bool> results_with_plots(const PackedReport& report, const std::vector<FindingGroup>& findings) {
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
