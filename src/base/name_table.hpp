#pragma once

#include <algorithm>
#include <memory_resource>
#include <string_view>
#include <unordered_map>

namespace opcheck::memory {

/// allocate_list() and release() as a resource.
std::pmr::memory_resource* list_resource();

/// Copies of short texts, which last as long as the store. It is spilled as it grows.
class TextStore {
 public:
  std::string_view keep(std::string_view text) {
    char* copy = static_cast<char*>(blocks_.allocate(text.size() + 1, 1));
    std::ranges::copy(text, copy);
    return {copy, text.size()};
  }

 protected:
  std::pmr::monotonic_buffer_resource blocks_{list_resource()};
};

/// A value for each name, such as the id of each call in a dump. It is spilled as it grows, and so is a value
/// that is a std::pmr container. Nothing is freed before the table ends.
template <class Value>
class NameTable : public TextStore {
 public:
  /// Adds the name if it is new.
  Value& operator[](std::string_view name) {
    const auto found = values_.find(name);
    return found != values_.end() ? found->second : values_[keep(name)];
  }

  /// Null if the table does not have the name.
  [[nodiscard]] const Value* find(std::string_view name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? nullptr : &found->second;
  }

  void clear() { values_.clear(); }

 private:
  std::pmr::unordered_map<std::string_view, Value> values_{&blocks_};
};

}  // namespace opcheck::memory
