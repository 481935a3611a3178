#pragma once

#include "analysis/compare/comparison.hpp"
#include "report/document.hpp"

namespace opcheck::compare {

Document document_of(const std::shared_ptr<const Comparison>& comparison);

std::string terminal_view(const Comparison& comparison, const TerminalStyle& style);
Page page_view(const Comparison& comparison);

// What the terminal and the page share.

std::string headline(const Comparison& comparison);
Verdict colour_of(const Comparison& comparison);
Verdict colour_of(const Pair& pair);

/// How many calls were paired, how many have each role, and how much of the work they cover.
std::string tally(const Comparison& comparison);

/// A pair's message, with the dtype that differs before it.
std::string full_message(const Pair& pair);

/// What a finding is, and how good the evidence.
std::string explanation(const Pair& pair);

/// The module and the source line.
std::string location_of(const Call& call);

/// Each tensor with its metrics, below a heading.
Table tensor_table(const Pair& pair);

/// The findings, or only the first of each kind, below a heading.
Table findings_table(const Comparison& comparison, bool everything);

/// The work that was left out, largest first, below a heading.
Table omissions_table(const Comparison& comparison);

/// Sentences on the end of the forward pass, generation, and calls that differ without being blamed.
std::vector<std::string> observations(const Comparison& comparison);

/// Sentences on the calls that have no counterpart in the other dump.
std::vector<std::string> unpaired_sentences(const Comparison& comparison);

std::string figure(double value);

}  // namespace opcheck::compare
