#include "base/markdown.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace opcheck {

std::string code_span(std::string_view raw) {
  const std::string text = printable(raw);
  std::string fence = "`";
  while (text.find(fence) != std::string::npos) fence += '`';
  return fmt::format("{0}{1}{2}{1}{0}", fence, fence.size() > 1 || text.empty() ? " " : "", text);
}

}  // namespace opcheck
