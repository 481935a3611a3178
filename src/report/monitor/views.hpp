#pragma once

#include "analysis/monitor/onset.hpp"
#include "report/document.hpp"

namespace opcheck::monitor {

struct Findings {
  std::string input;
  History history;
  Verdicts verdicts;
  std::vector<const Track*> plotted;  ///< Those that the user asks for
};

/// The findings must outlive the document.
Document monitor_document(const Findings& findings);

}  // namespace opcheck::monitor
