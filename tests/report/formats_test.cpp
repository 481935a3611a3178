#include "report/check/views.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

std::string written(const std::function<void(const Sink&)>& write) {
  std::string text;
  write([&](std::string_view piece) { text += piece; });
  return text;
}

Report hostile_report() {
  Result result;
  result.id = "=cmd|\"x\",\x1b[2J\n\xff";
  result.op = "gelu";
  result.backend = "captured";
  result.verdict = Verdict::fail;
  result.origin.module = "\x1b]0;title\a";
  result.worst = WorstElement{0, {1}, {{"input", kNaN}}, kInf, -kInf, 0, 0};
  Report report;
  report.backends = {{"captured", ""}};
  report.results = {result};
  return report;
}

TEST(Reports, JsonIsStrict) {
  const Json document = Json::parse(rendered(check_document(hostile_report()), ReportFormat::json));
  EXPECT_EQ(document["schema"], 1);
  EXPECT_EQ(document["summary"]["fail"], 1);
  EXPECT_EQ(document["results"][0]["worst"]["exact"], "-Infinity");
  EXPECT_TRUE(document["results"][0].at("cause").is_null());
}

TEST(Reports, NamesStayText) {
  EXPECT_TRUE(contains(rendered(check_document(hostile_report()), ReportFormat::csv),
                       "\r\n\"'=cmd|\"\"x\"\",\\x1b[2J\\x0a\\xff\",gelu,"));
  EXPECT_EQ(terminal_report(hostile_report(), {}).find_first_of("\x1b\a\xff"), std::string::npos);
}

TEST(Reports, GeneratedInputsAreMarkedEverywhere) {
  Report report = hostile_report();
  report.results[0].generated_inputs = true;
  EXPECT_EQ(
      Json::parse(rendered(check_document(report), ReportFormat::json))["results"][0]["generated_inputs"],
      true);
  EXPECT_TRUE(contains(rendered(check_document(report), ReportFormat::csv), ",forward,true,"));
  EXPECT_TRUE(contains(terminal_report(report, {}), "Inputs were generated"));
  EXPECT_TRUE(contains(written(msprobe_tables(report).at(0).result), "generated inputs"));
}

TEST(Reports, MsprobeTablesJoinTheDirectionsAndKeepRanksApart) {
  Report report;
  for (const char* id : {"rank0/Torch.mm.0.forward", "rank0/Torch.mm.0.backward", "../Torch.mm.0.forward"}) {
    Result& result = report.results.emplace_back();
    result.id = id;
    result.backward = result.id.ends_with("backward");
    result.verdict = result.backward ? Verdict::warn : Verdict::pass;
    result.details = {{.dtype = "int64", .shape = {12}, .verdict = result.verdict}};
  }
  const PackedReport packed = report;
  const std::vector<MsprobeTables> tables = msprobe_tables(packed);
  ASSERT_EQ(tables.size(), 2U);
  EXPECT_EQ(tables[0].folder, "___");
  EXPECT_TRUE(written(tables[1].result).ends_with("Message\r\nTorch.mm.0,pass,warning\r\n"));
  EXPECT_TRUE(written(tables[1].details)
                  .ends_with("Torch.mm.0.backward.output.0,torch.int64,torch.int64,\"(12,)\", , , , , "
                             ",0.00000000000000, , , , , , , , , , , ,warning,\r\n"));
}

TEST(Reports, ManyFailuresStillFitAScreen) {
  Report report = hostile_report();
  report.results.resize(3000, report.results[0]);
  for (std::size_t i = 0; i < report.results.size(); ++i) report.results[i].op += std::to_string(i % 40);
  const auto lines = [&](bool everything) {
    return std::ranges::count(terminal_report(report, {false, everything}), '\n');
  };
  EXPECT_LT(lines(false), 60);
  EXPECT_GT(lines(true), 3000);
}

}  // namespace
}  // namespace opcheck::test
