#include "report/junit.hpp"

#include <fmt/core.h>

#include <map>

#include "report/page.hpp"
#include "report/unchecked_work.hpp"

namespace opcheck {
namespace {

/// HTML takes the two noncharacters that XML forbids.
std::string xml_text(std::string_view raw) {
  std::string text = markup_text(raw);
  for (const auto& [bytes, escape] :
       {std::pair("\xef\xbf\xbe", "\\ufffe"), std::pair("\xef\xbf\xbf", "\\uffff")}) {
    for (std::size_t at = text.find(bytes); at != std::string::npos; at = text.find(bytes, at))
      text.replace(at, 3, escape);
  }
  return text;
}

std::string case_xml(const JunitCase& test) {
  const std::string head = fmt::format(R"(  <testcase classname="{}.{}" name="{}")", xml_text(test.backend),
                                       xml_text(test.op), xml_text(test.id));
  const std::string message = xml_text(test.message);
  std::string body;
  for (const std::string& line : test.lines) body += xml_text(line) + "\n";
  std::string inner;
  if (test.verdict == Verdict::skip) {
    inner = fmt::format(R"(<skipped message="{}"/>)", message);
  } else if (test.verdict == Verdict::fail || test.verdict == Verdict::error) {
    inner =
        fmt::format(R"(<{0} type="{1}" message="{2}">{3}</{0}>)",
                    test.verdict == Verdict::fail ? "failure" : "error", xml_text(test.type), message, body);
  } else if (!message.empty()) {
    inner = fmt::format("<system-out>{}: {}\n{}</system-out>", xml_text(test.type), message, body);
  }
  return inner.empty() ? head + "/>\n" : fmt::format("{}>{}</testcase>\n", head, inner);
}

JunitCase incomplete_check(const Report& report) {
  JunitCase test{"opcheck",
                 "summary",
                 "work_checked",
                 Verdict::error,
                 "unchecked",
                 fmt::format("the check is incomplete: {} of the work was checked",
                             percentage(report.work_checked().value_or(0)))};
  for (const UncheckedGroup& group : unchecked_work(report)) {
    const Result& largest = report.results[group.example];
    test.lines.push_back(fmt::format("{}, {} of the work: {}. {}", largest.op, percentage(group.share),
                                     largest.message, group.unchecked.remedy));
  }
  return test;
}

struct Suite {
  std::map<Verdict, int> counts;
  int tests = 0;
  std::string xml;
};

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

std::string junit_xml(const std::vector<JunitCase>& cases, const Report& report) {
  std::map<std::string, Suite> suites;
  Suite all;
  for (const JunitCase& test : cases) {
    Suite& suite = suites[test.backend];
    suite.xml += case_xml(test);
    for (Suite* counted : {&suite, &all}) {
      ++counted->tests;
      ++counted->counts[test.verdict];
    }
  }
  const auto totals = [](Suite& suite) {
    return fmt::format(R"(tests="{}" failures="{}" errors="{}")", suite.tests, suite.counts[Verdict::fail],
                       suite.counts[Verdict::error]);
  };
  const auto property = [](std::string_view name, std::string_view value) {
    return fmt::format(R"(<property name="{}" value="{}"/>)", name, xml_text(value));
  };
  std::string xml = fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"opcheck\" {} time=\"{:.3f}\">\n",
      totals(all), report.seconds);
  std::string properties = property("input", report.input) + property("processor", report.processor);
  if (const auto checked = report.work_checked())
    properties += property("work_checked", fmt::format("{}", *checked));
  for (auto& [backend, suite] : suites) {
    xml += fmt::format(
        " <testsuite name=\"{}\" {} skipped=\"{}\">\n  <properties>{}</properties>\n{} </testsuite>\n",
        xml_text(backend), totals(suite), suite.counts[Verdict::skip], properties, suite.xml);
  }
  return xml + "</testsuites>\n";
}

std::string junit_report(const Report& report, const ExitPolicy& policy) {
  std::vector<JunitCase> cases;
  for (const Result& result : report.results) {
    JunitCase& test = cases.emplace_back(junit_case(result));
    if (policy.fail_on_warn && test.verdict == Verdict::warn) test.verdict = Verdict::fail;
    if (policy.fail_on_skip && test.verdict == Verdict::skip && result.unchecked)
      test.verdict = Verdict::fail;
  }
  // Viewers show skipped tests as harmless, so an incomplete check is an error of its own.
  if (!policy.allow_unchecked && report.unchecked_work_matters()) cases.push_back(incomplete_check(report));
  return junit_xml(cases, report);
}

}  // namespace opcheck
