#pragma once

#include <string>
#include <vector>

#include "opcheck/report.hpp"

namespace opcheck {

struct JunitCase {
  std::string backend;  ///< Each is a test suite
  std::string op;
  std::string id;
  Verdict verdict = Verdict::pass;  ///< JUnit has no warning, so that one passes
  std::string type = {};
  std::string message = {};
  std::vector<std::string> lines = {};
};

/// The test case of one result, as a plain check sees it.
JunitCase junit_case(const Result& result);

/// `report` gives the time and the properties.
std::string junit_xml(const std::vector<JunitCase>& cases, const Report& report);

std::string junit_report(const Report& report, const ExitPolicy& policy);

}  // namespace opcheck
