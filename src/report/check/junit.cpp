#include <fmt/core.h>

#include "report/check/unchecked_work.hpp"
#include "report/check/views.hpp"

namespace opcheck {
namespace {

JunitCase incomplete_check(const PackedReport& report) {
  JunitCase test{"opcheck",
                 "summary",
                 "work_checked",
                 Verdict::error,
                 "unchecked",
                 fmt::format("the check is incomplete: {} of the work was checked",
                             percentage(report.work_checked().value_or(0)))};
  for (const UncheckedGroup& group : unchecked_work(report)) {
    const Result largest = report.results[group.example];
    test.lines.push_back(fmt::format("{}, {} of the work: {}. {}", largest.op, percentage(group.share),
                                     largest.message, group.unchecked.remedy));
  }
  return test;
}

}  // namespace

JunitCase junit_case(const Result& result) {
  JunitCase test{result.backend,
                 result.backward ? result.op + "_backward" : result.op,
                 result.id,
                 result.verdict,
                 result.cause.empty() ? std::string(to_string(result.verdict)) : result.cause,
                 result.message};
  if (const auto& m = result.metrics) {
    test.lines.push_back(fmt::format("{}: {:.3g} ULP, RMS error {:.3g}, {:.3g}x the limit", result.dtype,
                                     m->max_ulp, m->rms, m->budget_used));
  }
  if (result.unchecked && result.verdict == Verdict::skip) test.message += ". " + result.unchecked->remedy;
  if (!result.rerun.empty()) test.lines.push_back(result.rerun);
  return test;
}

JunitRun junit_run(std::size_t count, std::function<JunitCase(std::size_t)> cases, const RunInfo& report,
                   std::optional<double> work_checked) {
  JunitRun run{
      count, std::move(cases), report.seconds, {{"input", report.input}, {"processor", report.processor}}};
  if (work_checked) run.properties.emplace_back("work_checked", fmt::format("{}", *work_checked));
  return run;
}

JunitRun check_junit(const PackedReport& report, const ExitPolicy& policy) {
  const auto case_at = [&report, policy](std::size_t i) {
    if (i == report.results.size()) return incomplete_check(report);
    const Result result = report.results[i];
    JunitCase test = junit_case(result);
    if (policy.fail_on_warn && test.verdict == Verdict::warn) test.verdict = Verdict::fail;
    if (policy.fail_on_skip && test.verdict == Verdict::skip && result.unchecked)
      test.verdict = Verdict::fail;
    return test;
  };
  // Viewers show skipped tests as harmless, so an incomplete check is an error of its own.
  const bool is_incomplete = !policy.allow_unchecked && report.unchecked_work_matters();
  return junit_run(report.results.size() + (is_incomplete ? 1 : 0), case_at, report, report.work_checked());
}

}  // namespace opcheck
