#include "report/junit.hpp"

#include <fmt/core.h>

#include <map>

#include "report/markup.hpp"

namespace opcheck {
namespace {

/// XML forbids two noncharacters that HTML allows, so they are escaped as well.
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

struct TestSuite {
  std::vector<std::size_t> cases;
  std::map<Verdict, std::size_t> counts;

  std::string totals_xml(std::size_t tests) {
    return fmt::format(R"(tests="{}" failures="{}" errors="{}")", tests, counts[Verdict::fail],
                       counts[Verdict::error]);
  }
};

}  // namespace

void write_junit(const JunitRun& run, const Sink& sink) {
  TestSuite all;
  std::map<std::string, TestSuite> suites;
  for (std::size_t i = 0; i < run.count; ++i) {
    const JunitCase test = run.case_at(i);
    ++all.counts[test.verdict];
    ++suites[test.backend].counts[test.verdict];
    suites[test.backend].cases.push_back(i);
  }
  std::string properties;
  for (const auto& [name, value] : run.properties)
    properties += fmt::format(R"(<property name="{}" value="{}"/>)", name, xml_text(value));
  sink(fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"opcheck\" {} time=\"{:.3f}\">\n",
      all.totals_xml(run.count), run.seconds));
  for (auto& [backend, suite] : suites) {
    sink(fmt::format(" <testsuite name=\"{}\" {} skipped=\"{}\">\n  <properties>{}</properties>\n",
                     xml_text(backend), suite.totals_xml(suite.cases.size()), suite.counts[Verdict::skip],
                     properties));
    for (const std::size_t i : suite.cases) sink(case_xml(run.case_at(i)));
    sink(" </testsuite>\n");
  }
  sink("</testsuites>\n");
}

}  // namespace opcheck
