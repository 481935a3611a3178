#pragma once

#include <algorithm>
#include <string_view>

namespace opcheck::native {

/// Calls visit(line) for each line that holds `word`. That finds an index's rare records without parsing all.
template <class Visit>
void for_each_line_with(std::string_view word, std::string_view text, const Visit& visit) {
  for (std::size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at)) {
    const std::size_t start = text.rfind('\n', at) + 1;
    at = std::min(text.find('\n', at), text.size());
    visit(text.substr(start, at - start));
  }
}

}  // namespace opcheck::native
