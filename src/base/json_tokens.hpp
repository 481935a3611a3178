#pragma once

// The one JSON parser, which is RapidJSON's streaming reader. Everything that reads JSON is built on its
// tokens.

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "opcheck/error.hpp"

namespace opcheck {

/// A scalar, or the start or the end of an object or an array. Its views last until the next token is read.
struct JsonToken {
  enum class Kind : unsigned char { null, boolean, number, string, object, array, end };

  Kind kind;
  std::string_view text;   ///< A string's content, or a number or a boolean as it is written
  std::string_view key;    ///< The name of the member that starts with this token, if one does
  int depth;               ///< How many objects and arrays are around the value
  std::size_t end_offset;  ///< Of the byte after the token
  std::size_t key_offset;  ///< Of the byte after the key, for a member
};

/// Text that is not JSON. The message gives the line, the column and the cause.
class JsonSyntaxError : public Error {
 public:
  JsonSyntaxError(std::size_t at_line, std::size_t column, std::string_view why, bool ends_too_soon);

  std::size_t line;
  std::string cause;
  bool is_cut_short;  ///< The text is valid as far as it goes
};

/// Reads JSON as programs and people write it: comments are ignored, and Python's bare NaN, Infinity and
/// -Infinity become strings. It refuses nesting that could overflow the stack.
void read_json_tokens(std::string_view text, const std::function<void(const JsonToken&)>& take);

}  // namespace opcheck
