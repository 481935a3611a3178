#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "opcheck/error.hpp"

namespace opcheck {

using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;

/// JSON that is valid as far as it goes, but ends too soon.
class JsonCutShort : public Error {
 public:
  using Error::Error;
};

/// Parses JSON as programs and people write it: comments are ignored, and Python's bare NaN, Infinity and
/// -Infinity become strings. `visit` is nlohmann's parser callback. Errors give the place and the cause.
Json parse_json(std::string_view text, const Json::parser_callback_t& visit = nullptr);

/// Of the comment that starts `text`: 0 if none does, and npos if it is never closed.
std::size_t comment_length(std::string_view text);

/// The member `key` of `object`, or null if there is none or `object` is no object.
const Json& member(const Json& object, const std::string& key);

/// A number, or one of the three strings that stand for those which strict JSON cannot hold.
OrderedJson json_number(double value);

/// The reverse of json_number. Nothing for any other value.
std::optional<double> number_of(const Json& value);

/// Strict JSON on one line, with invalid UTF-8 replaced.
std::string json_line(const OrderedJson& value);

/// Strict JSON, with invalid UTF-8 replaced.
std::string json_text(const OrderedJson& document);

}  // namespace opcheck
