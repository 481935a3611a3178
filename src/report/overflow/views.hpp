#pragma once

#include "analysis/overflow/overflow.hpp"
#include "report/document.hpp"

namespace opcheck::overflow {

/// The findings must outlive the document.
Document overflow_document(const Findings& findings);

std::string overflow_text(const Findings& findings, const TerminalStyle& style);
Page overflow_page(const Findings& findings);

}  // namespace opcheck::overflow
