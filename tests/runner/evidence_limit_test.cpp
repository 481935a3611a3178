#include "runner/check/evidence_limit.hpp"

#include <algorithm>

#include "report/check/views.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

TEST(EvidenceLimit, DropsMostEvidenceAndChangesNoReport) {
  std::mt19937 random(1);
  Report report;
  for (int i = 0; i < 2000; ++i) {
    Result& result = report.results.emplace_back();
    result.id = std::to_string(i);
    result.op = i % 50 == 0 ? "exp" : "gelu";
    result.verdict = random() % 2 == 0 ? Verdict::warn : Verdict::fail;
    result.metrics.emplace().budget_used = static_cast<double>(random() % 100000);
    result.evidence.emplace().against = result.id;
  }
  const std::string whole = rendered(check_document(report), ReportFormat::json);
  EvidenceLimit evidence_limit;
  for (Result& result : report.results) evidence_limit.apply(result);
  EXPECT_LT(std::ranges::count_if(report.results, [](const Result& r) { return r.evidence.has_value(); }),
            300);
  EXPECT_TRUE(rendered(check_document(report), ReportFormat::json) == whole);
}

}  // namespace
}  // namespace opcheck::test
