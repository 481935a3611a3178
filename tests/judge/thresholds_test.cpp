#include "judge/thresholds.hpp"

#include "support.hpp"

namespace opcheck::test {
namespace {

fs::path schema_1() { return source_path("tests/fixtures/thresholds-schema-1.json"); }

void expect_schema_1_values(const ThresholdTable& table) {
  EXPECT_EQ(table.get("exp", DType::fp32).function_u, 12);
  EXPECT_EQ(table.get("exp", DType::fp32).final_ulp, Thresholds().final_ulp);
  EXPECT_EQ(table.get("exp", DType::bf16).final_ulp, 2);
  EXPECT_EQ(table.get("gelu", DType::bf16).final_ulp, 3);
  EXPECT_EQ(table.get("gelu", DType::fp16).final_ulp, 4);
  EXPECT_EQ(table.get("gelu", DType::bf16).rtol, 0.02);
}

TEST(Thresholds, TheMoreSpecificOverrideWins) {
  expect_schema_1_values(ThresholdTable(schema_1(), {}));
  EXPECT_EQ(ThresholdTable(schema_1(), {"final_ulp=9"}).get("gelu", DType::fp16).final_ulp, 9);
}

TEST(Thresholds, FilesReadTheSameHoweverTheyWereSaved) {
  const Scratch scratch;
  const std::string clean = read_file(schema_1());
  std::string utf16 = "\xff\xfe";
  std::string shouted;
  for (const char c : clean) {
    utf16 += {c, '\0'};
    shouted += c == '\n' ? std::string("\r\n") : std::string(1, static_cast<char>(std::toupper(c)));
  }
  for (const std::string& text : {"\xef\xbb\xbf" + clean, "// ours\n" + clean, utf16, shouted}) {
    expect_schema_1_values(ThresholdTable(scratch.write("t.json", text), {}));
  }
}

TEST(Thresholds, MistakesAreRefusedWithTheirPlace) {
  const Scratch scratch;
  const auto error_for = [&](const std::string& text) {
    return error_of([&] { ThresholdTable(scratch.write("t.json", text), {}); });
  };
  EXPECT_TRUE(
      contains(error_for(R"({"dtypes": {"fp16": {"rtoll": 1}}})"),
               "t.json:1: at dtypes > fp16 > rtoll: unknown threshold 'rtoll'. Did you mean 'rtol'?"));
  EXPECT_TRUE(contains(error_for(R"({"operators": {"gleu": {}}})"), "Did you mean 'gelu'?"));
  EXPECT_TRUE(contains(error_for(R"({"dtypes": {"fp16": {"rtol": -1}}})"), "0 or more"));
  EXPECT_TRUE(contains(error_for(R"({"dtypes": {"fp16": {}, "fp16": {}}})"), "twice"));
  EXPECT_TRUE(contains(error_for(R"({"dtypes": {"fp16": {"rtol": 1}, "half": {"rtol": 2}}})"), "twice"));
  EXPECT_TRUE(contains(error_for("{\"dtypes\":\n{\"fp16\": {\n\"rtol\": \"1\"\n}}}"),
                       "t.json:3: at dtypes > fp16 > rtol: expected a number, but found text"));
  EXPECT_TRUE(contains(error_for("{\n\"schema\": 1,\n}"), "t.json:3: it is not valid JSON"));
  EXPECT_TRUE(contains(error_for(R"({"schema": 2})"), "reads schema 1"));
}

}  // namespace
}  // namespace opcheck::test
