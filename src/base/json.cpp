#include "base/json.hpp"

#include <cmath>

#include "base/errors.hpp"
#include "base/strict_json.hpp"
#include "base/text.hpp"

namespace opcheck {
namespace {

constexpr int kDeepestNesting = 200;

/// The length of the string or comment that starts `text`, or 0.
std::size_t opaque_length(std::string_view text) {
  std::size_t end = 0;
  if (text[0] == '"') {
    for (end = 1; end < text.size() && text[end] != '"';) end += text[end] == '\\' ? 2 : 1;
    ++end;
  } else {
    end = comment_length(text);
  }
  return std::min(end, text.size());
}

/// Whether the parser stopped in the last token. A crash may leave zeros where the rest should be.
bool stopped_at_end(std::string_view text, const Json::exception& error) {
  const auto* syntax = dynamic_cast<const Json::parse_error*>(&error);
  if (syntax == nullptr) return false;
  text = text.substr(0, text.find_last_not_of(std::string_view("\0 \r\n", 4)) + 1);
  if (syntax->byte > text.size()) return true;
  const std::string_view rest = text.substr(std::max<std::size_t>(syntax->byte, 1) - 1);
  return std::string_view("Infinity").starts_with(rest) || std::string_view("NaN").starts_with(rest);
}

}  // namespace

std::string with_non_finite_quoted(std::string_view text) {
  std::string strict;
  strict.reserve(text.size());
  int depth = 0;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size();) {
    const char c = text[at];
    std::size_t length = c == '"' || c == '/' ? opaque_length(text.substr(at)) : 0;
    if (c == 'N' || c == 'I' || c == '-') {
      for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
        if (!text.substr(at).starts_with(word)) continue;
        strict.append(text.substr(copied, at - copied)).append("\"").append(word).append("\"");
        length = word.size();
        copied = at + length;
      }
    }
    depth += static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}');
    if (depth > kDeepestNesting) reject("its JSON is nested more than {} deep", kDeepestNesting);
    at += std::max<std::size_t>(length, 1);
  }
  strict += text.substr(copied);
  return strict;
}

std::size_t comment_length(std::string_view text) {
  if (text.starts_with("//"))  // It ends where the parser ends it
    return std::min(text.find_first_of(std::string_view("\n\r\0", 3)), text.size());
  if (!text.starts_with("/*")) return 0;
  const std::size_t end = text.find("*/", 2);
  return end == std::string_view::npos ? end : end + 2;
}

Json parse_json(std::string_view text, const Json::parser_callback_t& visit) {
  const std::string strict = with_non_finite_quoted(text);
  try {
    return Json::parse(strict, visit, true, true);
  } catch (const Json::exception& error) {
    constexpr std::size_t kLongestCause = 200;
    const std::string_view what = error.what();
    const std::string message =
        fmt::format("it is not valid JSON ({})", what.substr(what.find("] ") + 2, kLongestCause));
    if (stopped_at_end(strict, error)) throw JsonCutShort(message);
    throw Error(message);
  }
}

const Json& member(const Json& object, const std::string& key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

OrderedJson json_number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

std::optional<double> number_of(const Json& value) {
  if (value.is_number()) return value.get<double>();
  return value.is_string() ? parse_real(value.get_ref<const std::string&>()) : std::nullopt;
}

std::string json_line(const OrderedJson& value) {
  return value.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

std::string json_text(const OrderedJson& document) {
  return document.dump(1, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

}  // namespace opcheck
