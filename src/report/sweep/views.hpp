#pragma once

#include <string>

#include "report/document.hpp"
#include "runner/sweep/sweep.hpp"

namespace opcheck::exhaustive {

/// The report must outlive the document.
Document sweep_document(const SweepReport& report, bool fail_on_warn);

std::string sweep_text(const SweepReport& report, const TerminalStyle& style);
Page sweep_page(const SweepReport& report);

// The wording that the terminal and the page share.

/// With the fewest digits that tell fp32 values apart.
std::string value_text(double value);
std::string title_of(const Outcome& outcome);
std::string counts_of(const Outcome& outcome);
std::string inputs_of(const InputRange& range);
std::string point_text(const Point& point);

/// Each row a name and a value.
Table facts_of(const Outcome& outcome);

/// A heading, and a row for each sweep.
Table overview_of(const SweepReport& report, bool colour);

}  // namespace opcheck::exhaustive
