#pragma once

#include "analysis/advise/advice.hpp"
#include "report/document.hpp"

namespace opcheck {

Document advice_document(advise::Advice found);

// What the terminal and the page share.

std::string advice_text(const advise::Advice& advice, const TerminalStyle& style);
std::string advice_headline(const advise::Advice& advice);
std::string advice_basis(const advise::Advice& advice);

/// A paragraph each on masks, softmax, the loss scale and the dump's own notes, where there is any to say.
std::vector<std::string> advice_remarks(const advise::Advice& advice);

/// With a heading. The last column gives the reason, after the modules where they are exceptions.
Table group_table(const advise::Advice& advice, advise::Precision precision, bool every_module);

/// With a heading, and at most `count` rows more.
Table ranked_calls(const advise::Advice& advice, std::size_t count);

struct AdviceList {
  advise::Precision precision;
  const char* title;
  const char* key;  ///< In JSON and CSV
  Verdict colour;
};

inline constexpr std::array<AdviceList, 4> kAdviceLists = {{
    {advise::Precision::fp32, "Keep in fp32", "keep_in_fp32", Verdict::fail},
    {advise::Precision::fp32_inside, "Needs fp32 accumulation", "needs_fp32_accumulation", Verdict::warn},
    {advise::Precision::safe, "Safe", "safe", Verdict::pass},
    {advise::Precision::unassessed, "Not assessed", "not_assessed", Verdict::skip},
}};

const AdviceList& list_of(advise::Precision precision);

/// How many calls the list holds. A call is in that of its group.
std::size_t calls_in(const advise::Advice& advice, advise::Precision precision);

}  // namespace opcheck
