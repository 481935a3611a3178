#pragma once

#include <string>
#include <vector>

#include "opcheck/report.hpp"
#include "report/sink.hpp"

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

struct JunitRun {
  std::vector<JunitCase> cases;
  double seconds = 0;
  std::vector<std::pair<std::string, std::string>> properties = {};  ///< Repeated in each test suite
};

void write_junit(const JunitRun& run, const Sink& sink);

}  // namespace opcheck
