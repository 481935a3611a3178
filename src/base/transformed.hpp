#pragma once

#include <functional>
#include <iterator>
#include <type_traits>
#include <vector>

namespace opcheck {

/// What `convert`, which may be a pointer to a member, gives for each item.
template <class Items, class Convert>
auto transformed(const Items& items, Convert convert) {
  std::vector<std::decay_t<std::invoke_result_t<Convert, decltype(*std::begin(items))>>> results;
  results.reserve(std::size(items));
  for (const auto& item : items) results.push_back(std::invoke(convert, item));
  return results;
}

}  // namespace opcheck
