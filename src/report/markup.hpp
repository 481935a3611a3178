#pragma once

#include <string>
#include <string_view>

namespace opcheck {

/// Text as the content or an attribute of an HTML or XML element.
std::string markup_text(std::string_view text);

/// An element that holds `text`, with `style` as its CSS class.
std::string element(std::string_view tag, std::string_view text, std::string_view style = "");

}  // namespace opcheck
