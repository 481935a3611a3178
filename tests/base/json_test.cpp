#include "base/json.hpp"

#include <bit>
#include <cmath>
#include <random>

#include "base/files.hpp"
#include "base/strict_json.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

constexpr std::string_view kDocument = R"({"a\u00e9\"": {"list": [1, "]\\算", {"c": NaN}] /* } */}, // "
  "list": [ {"x": "\ud83d\ude00}"}, -Infinity , [[], {}], "s", 1.5e3, true], "z": null })";

Json by_parts(std::string_view text) {
  std::vector<Json> items;
  Json document =
      parse_json_in_parts(text, "list", [&](const JsonPart& part) { items.push_back(part.parse()); });
  if (member(document, "list").is_array()) document["list"] = items;
  return document;
}

std::optional<JsonSyntaxError> syntax_error_in(std::string_view text) {
  try {
    parse_json(text);
  } catch (const JsonSyntaxError& error) {
    return error;
  }
  return std::nullopt;
}

TEST(Json, ALongCollectionComesInPartsThatAreNotBuilt) {
  std::vector<std::string> parts;
  const Json rest = parse_json_in_parts(kDocument, "list", [&](const JsonPart& part) {
    parts.push_back(part.text.empty() ? part.scalar.dump() : std::string(part.text));
  });
  EXPECT_EQ(rest["list"], Json::array());
  EXPECT_EQ(parts, (std::vector<std::string>{R"({"x": "\ud83d\ude00}"})", R"("-Infinity")", "[[], {}]",
                                             R"("s")", "1500.0", "true"}));
  EXPECT_EQ(by_parts(kDocument), parse_json(kDocument));
}

TEST(Json, EveryCutIsRecognizedAsOne) {
  for (std::size_t length = 0; length < kDocument.size(); ++length) {
    const std::string start(kDocument.substr(0, length));
    for (const std::string& text : {start, start + std::string(3, '\0')}) {
      const auto error = syntax_error_in(text);
      EXPECT_TRUE(error && error->is_cut_short) << start;
    }
  }
}

TEST(Json, DamageIsNotTakenForACutAndItsPlaceIsGiven) {
  for (const char* value :
       {"", "1 2", "Inf", "-NaN", "NaN.5", "1e999", "01", R"("\udc00")", "\"\xff\"", "[1}"}) {
    const auto error = syntax_error_in(std::string("{\n\"a\": ") + value + ", \"b\": 0}");
    EXPECT_TRUE(error && !error->is_cut_short && error->line == 2) << value;
  }
  EXPECT_EQ(error_of([] { parse_json("[1,\n 2 3]"); }),
            "it is not valid JSON (line 2, column 4: missing a comma or ']' after an array element)");
  EXPECT_TRUE(contains(error_of([] { parse_json("[9e308]"); }), "too large"));
}

TEST(Json, AgreesWithAnotherParserOnEveryChangedCharacter) {
  const std::string valid =
      R"({"a\u00e9\"": {"b": [1, "]\\", {"c": -0.25e+2}]}, "list": [null, false, [], 10]})";
  for (std::size_t at = 0; at < valid.size(); ++at) {
    for (const char c : std::string_view("{}[]\",:/\\ 1x-.e\n")) {
      std::string text = valid;
      text[at] = c;
      const Json expected = Json::parse(text, nullptr, false, true);
      if (expected.is_discarded()) {
        EXPECT_TRUE(syntax_error_in(text)) << text;
      } else {
        EXPECT_EQ(by_parts(text).dump(), expected.dump()) << text;
      }
    }
  }
}

TEST(Json, ACommentEndsAtEveryKindOfLineEnd) {
  EXPECT_EQ(parse_json("[// a\n1, // b\r2, // c\r\n3]"), Json({1, 2, 3}));
}

TEST(Json, NumbersAreExact) {
  EXPECT_EQ(
      parse_json("[18446744073709551615, -9223372036854775808, 18446744073709551616, 1e-400, 5e-324, -0.0]")
          .dump(),
      "[18446744073709551615,-9223372036854775808,1.8446744073709552e+19,0.0,5e-324,-0.0]");
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const auto value = std::bit_cast<double>(random());
    if (!std::isfinite(value)) continue;
    ASSERT_EQ(parse_json(Json(value).dump()).get<double>(), value);
  }
}

TEST(Json, AMemberIsOnTheLineOfItsKeyAndAnItemOnItsOwn) {
  const StrictJson root = StrictJson::parse("{/*\n*/ \"a\":\n[1\n,\r\n2]}", "f.json");
  EXPECT_EQ(root.at("a").line(), 2);
  EXPECT_EQ(root.at("a").items().at(0).line(), 3);
  EXPECT_EQ(root.at("a").items().at(1).line(), 5);
}

TEST(Files, TextIsDecodedFromUtf16) {
  using std::string_literals::operator""s;
  const Scratch scratch;
  const auto decoded = [&](const std::string& bytes) { return read_text(scratch.write("text", bytes)); };
  EXPECT_EQ(decoded("\xef\xbb\xbf[é😀"), "[é😀");
  EXPECT_EQ(decoded("\xff\xfe[\0\xe9\0\x3d\xd8\x00\xde"s), "[é😀");
  EXPECT_EQ(decoded("\xfe\xff\0[\0\xe9\xd8\x3d\xde\x00"s), "[é😀");
  EXPECT_TRUE(contains(error_of([&] { decoded("\xff\xfe[\0\x3d\xd8]\0"s); }), "valid UTF-16"));
  EXPECT_TRUE(contains(error_of([&] { decoded("\xff\xfe[\0\0\0]\0"s); }), "valid UTF-16"));
}

}  // namespace
}  // namespace opcheck::test
