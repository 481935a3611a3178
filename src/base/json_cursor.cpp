#include "base/json_cursor.hpp"

#include <algorithm>
#include <array>

#include "base/errors.hpp"

namespace opcheck {
namespace {

using CharacterSet = std::array<bool, 256>;

/// With the zero that a crash may leave in place of text.
constexpr CharacterSet set_of(std::string_view characters) {
  CharacterSet set{true};
  for (const char c : characters) set[static_cast<unsigned char>(c)] = true;
  return set;
}

constexpr CharacterSet kInString = set_of("\"\\\n");
constexpr CharacterSet kInContainer = set_of("\"{}[]/");
constexpr CharacterSet kAfterWord = set_of("\"{}[]/,: \t\r\n");

std::size_t first_of(const CharacterSet& set, std::string_view text, std::size_t from) {
  while (from < text.size() && !set[static_cast<unsigned char>(text[from])]) ++from;
  return from;
}

}  // namespace

bool JsonCursor::at(char start) {
  pass_space();
  return next_ < text_.size() && text_[next_] == start;
}

void JsonCursor::members(const std::function<void(const std::string& key)>& take) {
  if (!pass('{')) explain();
  if (pass('}')) return;
  do {
    if (!at('"')) explain();
    const std::string_view quoted = skip();
    if (!pass(':')) explain();
    const bool is_plain =
        std::ranges::all_of(quoted, [](char c) { return c >= ' ' && c <= '~' && c != '\\'; });
    take(is_plain ? std::string(quoted.substr(1, quoted.size() - 2)) : parse(quoted).get<std::string>());
  } while (pass(','));
  if (!pass('}')) explain();
}

std::string_view JsonCursor::skip() {
  pass_space();
  const std::size_t start = next_;
  std::string closers;
  do {
    if (!closers.empty()) next_ = first_of(kInContainer, text_, next_);
    const char c = next_ < text_.size() ? text_[next_] : '\0';
    if (c == '"') {
      pass_string();
    } else if (c == '{' || c == '[') {
      closers += c == '{' ? '}' : ']';
      ++next_;
    } else if (closers.empty()) {
      next_ = first_of(kAfterWord, text_, next_);
      if (next_ == start) explain();
    } else if (c == closers.back()) {
      closers.pop_back();
      ++next_;
    } else {
      pass_comment();
    }
  } while (!closers.empty());
  return text_.substr(start, next_ - start);
}

std::vector<std::string_view> JsonCursor::items() {
  std::vector<std::string_view> found;
  if (!pass('[')) explain();
  if (pass(']')) return found;
  do {
    found.push_back(skip());
  } while (pass(','));
  if (!pass(']')) explain();
  return found;
}

Json JsonCursor::parse(std::string_view part) const {
  try {
    return parse_json(part);
  } catch (const Error&) {
    explain();
  }
}

void JsonCursor::require_end() {
  // The parser takes a zero for the end.
  if (!at('\0') && next_ < text_.size()) explain();
}

bool JsonCursor::pass(char expected) {
  const bool found = at(expected);
  if (found) ++next_;
  return found;
}

void JsonCursor::pass_space() {
  while (next_ < text_.size()) {
    const char c = text_[next_];
    if (c == '/') {
      pass_comment();
    } else if (c == ' ' || c == '\n' || c == '\r' || c == '\t') {
      ++next_;
    } else {
      return;
    }
  }
}

void JsonCursor::pass_string() {
  next_ = first_of(kInString, text_, next_ + 1);
  while (next_ < text_.size() && text_[next_] == '\\') next_ = first_of(kInString, text_, next_ + 2);
  if (next_ >= text_.size() || text_[next_] != '"') explain();
  ++next_;
}

void JsonCursor::pass_comment() {
  const std::size_t length = comment_length(text_.substr(next_));
  if (length == 0 || length == std::string_view::npos) explain();
  next_ += length;
}

/// The parser knows the place and the cause.
void JsonCursor::explain() const {
  parse_json(text_, [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) { return depth == 0; });
  reject("its JSON has another structure than expected, at byte {}", next_);
}

Json parse_without_items(JsonCursor& cursor, std::string_view key, std::vector<std::string_view>& items) {
  Json document = Json::object();
  if (cursor.at('{')) {
    cursor.members([&](const std::string& name) {
      const bool is_long = name == key && cursor.at('[');
      if (is_long) items = cursor.items();
      document[name] = is_long ? Json::array() : cursor.parse(cursor.skip());
    });
  } else {
    document = cursor.parse(cursor.skip());
  }
  cursor.require_end();
  return document;
}

}  // namespace opcheck
