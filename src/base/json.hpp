#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace opcheck {

using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;

/// Parses JSON as programs and people write it: comments are ignored, and Python's bare NaN, Infinity and
/// -Infinity become strings. `visit` is nlohmann's parser callback. Errors give the place and the cause.
Json parse_json(std::string_view text, const Json::parser_callback_t& visit = nullptr);

/// The member `key` of `object`, or null if there is none or `object` is no object.
const Json& member(const Json& object, const std::string& key);

/// A number, or one of the three strings that stand for those which strict JSON cannot hold.
OrderedJson json_number(double value);

/// Strict JSON, with invalid UTF-8 replaced.
std::string json_text(const OrderedJson& document);

}  // namespace opcheck
