#pragma once

#include <string>
#include <string_view>

namespace opcheck {

/// Text as a Markdown code span, in which nothing is markup, a link or a mention.
std::string code_span(std::string_view raw);

}  // namespace opcheck
