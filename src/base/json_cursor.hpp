#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"

namespace opcheck {

/// Walks a long JSON text and parses only the parts that are asked for, so that it is never held as one tree.
/// It takes what parse_json() does, and has its errors. In a part that is skipped, only brackets and quotes
/// are checked.
class JsonCursor {
 public:
  explicit JsonCursor(std::string_view text) : text_(text) {}

  /// Whether the next value starts with this character.
  [[nodiscard]] bool at(char start);

  /// For the object that comes next. `take` must move past each member's value.
  void members(const std::function<void(const std::string& key)>& take);

  /// Moves past the next value, and returns its text.
  std::string_view skip();

  /// The same for each item of the array that comes next.
  std::vector<std::string_view> items();

  /// A part that skip() or items() gave.
  [[nodiscard]] Json parse(std::string_view part) const;

  void require_end();

 private:
  bool pass(char expected);
  void pass_space();
  void pass_string();
  void pass_comment();
  [[noreturn]] void explain() const;

  std::string_view text_;
  std::size_t next_ = 0;
};

/// The document, but with the array `key` left empty: the texts of its items go to `items`.
Json parse_without_items(JsonCursor& cursor, std::string_view key, std::vector<std::string_view>& items);

}  // namespace opcheck
