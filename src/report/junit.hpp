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
  std::size_t count = 0;
  std::function<JunitCase(std::size_t)> case_at;  ///< Only one case is in memory at a time
  double seconds = 0;
  std::vector<std::pair<std::string, std::string>> properties = {};  ///< Repeated in each test suite
};

void write_junit(const JunitRun& run, const Sink& sink);

}  // namespace opcheck
