#include "base/json_cursor.hpp"

#include "support.hpp"

namespace opcheck::test {
namespace {

constexpr std::string_view kDocument = R"( {"a\u00e9\"": {"b": [1, "]\\", {"c": NaN}] /* } */}, // "
  "list": [ {"x": "}"}, -Infinity , [[], {}], "s", 1e3], "z": null } )";

Json by_parts(std::string_view text) {
  JsonCursor cursor(text);
  std::vector<std::string_view> items;
  Json document = parse_without_items(cursor, "list", items);
  for (const std::string_view item : items) document["list"].push_back(cursor.parse(item));
  return document;
}

/// The document, or the error and its kind.
std::string outcome(const std::function<Json()>& read) {
  try {
    return read().dump();
  } catch (const JsonCutShort& error) {
    return std::string("cut short: ") + error.what();
  } catch (const Error& error) {
    return error.what();
  }
}

void expect_as_the_parser(const std::string& text) {
  EXPECT_EQ(outcome([&] { return by_parts(text); }), outcome([&] { return parse_json(text); })) << text;
}

TEST(JsonCursor, GivesTheItemsOfALongArrayUnparsed) {
  JsonCursor cursor(kDocument);
  std::vector<std::string_view> items;
  EXPECT_EQ(parse_without_items(cursor, "list", items)["list"], Json::array());
  EXPECT_EQ(items,
            (std::vector<std::string_view>{R"({"x": "}"})", "-Infinity", "[[], {}]", R"("s")", "1e3"}));
}

TEST(JsonCursor, AgreesWithTheParserOnEveryCutAndEveryChangedCharacter) {
  for (std::size_t at = 0; at <= kDocument.size(); ++at) {
    const std::string start(kDocument.substr(0, at));
    expect_as_the_parser(start);
    expect_as_the_parser(start + std::string(3, '\0'));
    for (const char c : std::string_view("{}[]\",:/\\ 1x\n")) {
      if (at < kDocument.size()) expect_as_the_parser(start + c + std::string(kDocument.substr(at + 1)));
    }
  }
}

}  // namespace
}  // namespace opcheck::test
