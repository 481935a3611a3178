#pragma once

#include "analysis/monitor/onset.hpp"
#include "report/answer.hpp"

namespace opcheck::monitor {

struct Findings {
  std::string input;
  History history;
  Verdicts verdicts;
  std::vector<const Track*> plotted;  ///< Those that the user asks for
};

/// The findings must outlive the answer.
Answer monitor_answer(const Findings& findings);

}  // namespace opcheck::monitor
