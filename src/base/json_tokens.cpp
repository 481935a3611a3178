#include "base/json_tokens.hpp"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <new>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace opcheck {
namespace {

constexpr int kDeepestNesting = 200;

// Numbers stay text, because RapidJSON 1.1 does not round all of them correctly.
constexpr unsigned kParseFlags = rapidjson::kParseValidateEncodingFlag | rapidjson::kParseCommentsFlag |
                                 rapidjson::kParseNanAndInfFlag | rapidjson::kParseNumbersAsStringsFlag;

// RapidJSON calls these through templates, so they replace its own without being virtual.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)

/// It skips a byte-order mark.
struct Utf8Stream : rapidjson::EncodedInputStream<rapidjson::UTF8<>, rapidjson::MemoryStream> {
  using EncodedInputStream::EncodedInputStream;

  /// RapidJSON ends a // comment only at a line feed, and would drop what follows a lone carriage return.
  char Take() {
    const char c = EncodedInputStream::Take();
    return c == '\r' ? '\n' : c;
  }
};

/// RapidJSON does not check whether it got the memory that it asked for.
struct ThrowingAllocator : rapidjson::CrtAllocator {
  void* Realloc(void* block, std::size_t old_size, std::size_t size) {
    void* grown = CrtAllocator::Realloc(block, old_size, size);
    if (grown == nullptr && size > 0) throw std::bad_alloc();
    return grown;
  }
};

/// RapidJSON turns an escape such as \udc00, which is half of a character, into invalid UTF-8.
bool has_lone_surrogate(std::string_view text) {
  const auto starts_surrogate = [](unsigned char a, unsigned char b) { return a == 0xed && b >= 0xa0; };
  return text.find('\xed') != std::string_view::npos &&
         std::ranges::adjacent_find(text, starts_surrogate) != text.end();
}

/// A handler of RapidJSON's events. Returning false reports an invalid value.
class TokenHandler : public rapidjson::BaseReaderHandler<> {
 public:
  using Kind = JsonToken::Kind;

  TokenHandler(const Utf8Stream& stream, const std::function<void(const JsonToken&)>& take)
      : stream_(stream), take_(take) {}

  bool Null() { return emit(Kind::null); }
  bool Bool(bool value) { return emit(Kind::boolean, value ? "true" : "false"); }
  bool StartObject() { return open(Kind::object); }
  bool StartArray() { return open(Kind::array); }
  bool EndObject(rapidjson::SizeType /*members*/) { return close(); }
  bool EndArray(rapidjson::SizeType /*items*/) { return close(); }

  bool RawNumber(const char* start, rapidjson::SizeType length, bool /*copy*/) {
    const std::string_view text(start, length);
    if (text[text[0] == '-' ? 1 : 0] <= '9') return emit(Kind::number, text);
    return (text == "NaN" || text == "Infinity" || text == "-Infinity") && emit(Kind::string, text);
  }

  bool String(const char* start, rapidjson::SizeType length, bool /*copy*/) {
    return !has_lone_surrogate({start, length}) && emit(Kind::string, {start, length});
  }

  bool Key(const char* start, rapidjson::SizeType length, bool /*copy*/) {
    key_.assign(start, length);
    key_offset_ = stream_.Tell();
    return !has_lone_surrogate(key_);
  }

  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  bool emit(Kind kind, std::string_view text = {}) {
    take_({kind, text, key_, depth_, stream_.Tell(), key_offset_});
    key_.clear();
    return true;
  }

  bool open(Kind kind) {
    if (depth_ == kDeepestNesting) reject("its JSON is nested more than {} deep", kDeepestNesting);
    emit(kind);
    ++depth_;
    return true;
  }

  bool close() {
    --depth_;
    return emit(Kind::end);
  }

  const Utf8Stream& stream_;
  const std::function<void(const JsonToken&)>& take_;
  std::string key_;
  std::size_t key_offset_ = 0;
  int depth_ = 0;
};

/// For a parser that got as far as the offset `stop`.
JsonSyntaxError syntax_error(std::string_view text, const rapidjson::ParseResult& result, std::size_t stop) {
  // A crash may leave zeros where the rest of a file should be.
  const std::size_t end = text.find_last_not_of(std::string_view("\0 \r\n", 4)) + 1;
  const bool is_invalid_value = result.Code() == rapidjson::kParseErrorTermination;
  std::string cause = lowercase(
      rapidjson::GetParseError_En(is_invalid_value ? rapidjson::kParseErrorValueInvalid : result.Code()));
  if (cause.ends_with('.')) cause.pop_back();
  const std::string_view before = text.substr(0, std::min(result.Offset(), end));
  const std::size_t line_start = before.rfind('\n') + 1;
  return {static_cast<std::size_t>(std::ranges::count(before, '\n')) + 1, before.size() - line_start + 1,
          stop >= end ? "it ends too soon" : cause, stop >= end};
}

}  // namespace

JsonSyntaxError::JsonSyntaxError(std::size_t at_line, std::size_t column, std::string_view why,
                                 bool ends_too_soon)
    : Error(fmt::format("it is not valid JSON (line {}, column {}: {})", at_line, column, why)),
      line(at_line),
      cause(why),
      is_cut_short(ends_too_soon) {}

void read_json_tokens(std::string_view text, const std::function<void(const JsonToken&)>& take) {
  rapidjson::MemoryStream bytes(text.data(), text.size());
  Utf8Stream stream(bytes);
  TokenHandler handler(stream, take);
  rapidjson::GenericReader<rapidjson::UTF8<>, rapidjson::UTF8<>, ThrowingAllocator> reader;
  const rapidjson::ParseResult result = reader.Parse<kParseFlags>(stream, handler);
  if (result.IsError()) throw syntax_error(text, result, stream.Tell());
}

}  // namespace opcheck
