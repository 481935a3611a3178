// Real msProbe dumps and labelled kernels, where a checkout has them beside it.

#include "base/json.hpp"
#include "report/formats.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

class Samples : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!fs::exists(root)) GTEST_SKIP() << "no samples in " << root;
  }

  fs::path root = source_path("../shared");
};

TEST_F(Samples, ExactlyThePlantedGelusFail) {
  const Report report = check(with_input(root / "samples/msprobe/whisper-gelu/device"));
  EXPECT_EQ(report.count(Verdict::fail), 4);
  for (const Result& result : report.results) {
    EXPECT_EQ(result.verdict == Verdict::fail, result.op == "gelu") << result.id;
    EXPECT_NEAR(result.op == "gelu" ? result.metrics->max_abs : 0.0203, 0.0203, 5e-5);
  }
}

TEST_F(Samples, HealthyDumpsHaveNoFailure) {
  for (const char* sample : {"whisper-gelu/bench", "resnet-fp32", "llama-fp16", "bert-bf16", "arg-kinds"}) {
    Options options = with_input(root / "samples/msprobe" / sample);
    EXPECT_EQ(check(options).exit_status(), 0) << sample;
    options.backends = {"onednn", "eigen"};
    EXPECT_EQ(check(options).count(Verdict::error), 0) << sample;
  }
}

TEST_F(Samples, StatisticsAloneAreRefused) {
  EXPECT_TRUE(contains(error_of([&] { check(with_input(root / "samples/msprobe/arg-kinds-8x")); }),
                       "statistics only"));
}

TEST_F(Samples, StatisticsReplayWithoutAnError) {
  for (const char* sample : {"arg-kinds-8x", "arg-kinds-md5", "bert-overflow", "whisper-gelu-stats/device"}) {
    Options options = with_input(root / "samples/msprobe" / sample);
    options.backends = {"eigen"};
    const Report report = check(options);
    EXPECT_EQ(report.count(Verdict::error), 0) << sample;
    EXPECT_GT(report.generated(), 20) << sample;
  }
}

TEST_F(Samples, TablesStartAsMsprobesOwnDo) {
  Options options = with_input(root / "samples/msprobe/llama-fp16");
  options.standard = "msprobe";
  const MsprobeTables tables = msprobe_tables(check(options)).at(0);
  for (const auto& [ours, file] : {std::pair(tables.result, "result.csv"), {tables.details, "details.csv"}}) {
    const std::string theirs = read_file(root / "samples/msprobe/expected/llama-fp16.acc_check_" += file);
    EXPECT_EQ(ours.substr(0, ours.find(',', ours.find('\n'))),
              theirs.substr(0, theirs.find(',', theirs.find('\n'))));
  }
}

TEST_F(Samples, LabelledFaultsAreCaughtWithNoFalseAlarm) {
  const Json labels = Json::parse(read_file(root / "verdicts/corpus.labels.json"));
  int faults = 0;
  int caught = 0;
  for (const Result& result : check(with_input(root / "verdicts/corpus/step0/rank0")).results) {
    if (!labels.contains(result.id)) continue;
    if (labels[result.id]["cause"].is_null()) {
      EXPECT_TRUE(has_verdict(result, Verdict::pass));
    } else {
      ++faults;
      caught += static_cast<int>(result.verdict == Verdict::fail || result.verdict == Verdict::warn);
    }
  }
  EXPECT_GT(caught, 0.99 * faults);
}

}  // namespace
}  // namespace opcheck::test
