#pragma once

#include "analysis/overflow/overflow.hpp"
#include "report/answer.hpp"

namespace opcheck::overflow {

/// The findings must outlive the answer.
Answer overflow_answer(const Findings& findings);

std::string overflow_text(const Findings& findings, bool colour, bool everything);
Page overflow_page(const Findings& findings);

}  // namespace opcheck::overflow
