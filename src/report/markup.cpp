#include "report/markup.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace opcheck {

std::string markup_text(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text)) {
    switch (c) {
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '&': escaped += "&amp;"; break;
      case '"': escaped += "&quot;"; break;
      default: escaped += c;
    }
  }
  return escaped;
}

std::string element(std::string_view tag, std::string_view text, std::string_view style) {
  if (style.empty()) return fmt::format("<{0}>{1}</{0}>", tag, markup_text(text));
  return fmt::format(R"(<{0} class="{2}">{1}</{0}>)", tag, markup_text(text), style);
}

}  // namespace opcheck
