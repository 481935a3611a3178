#include <fmt/core.h>

#include <cmath>

#include "base/text.hpp"
#include "report/monitor/views.hpp"
#include "support.hpp"

namespace opcheck::monitor {
namespace {

using namespace test;  // NOLINT(google-build-using-namespace)

std::string first_of(const History& history, int from = 0) {
  const std::optional<Point> first = find_onset(history, from).first;
  if (!first) return "nothing";
  return fmt::format("{} rank{} {} {}", first->sample->step, first->track->rank, name(first->track->kind),
                     first->track->name);
}

History one_series(Kind kind, int steps, const std::function<double(int)>& size) {
  History history;
  Track& track = history.track("", 0, kind, "x");
  for (int step = 0; step < steps; ++step) {
    track.add({step}, {{}, {}, {}, {}, size(step), {}});
    history.steps.push_back(step);
  }
  return history;
}

TEST(Monitor, ReadsVersionOneOfItsFormat) {
  Findings findings{"stats", read_history(source_path("tests/fixtures/monitor-v1")), {}, {}};
  findings.verdicts = find_onset(findings.history, 0);
  const Document document = monitor_document(findings);
  EXPECT_EQ(document.exit_status, 1);
  const OrderedJson json = OrderedJson::parse(rendered(document, ReportFormat::json));
  EXPECT_EQ(json["first"]["size"], 200);
  EXPECT_EQ(json["first"]["usual"], 1);
  EXPECT_EQ(json["first_nan"]["step"], 3);
  EXPECT_TRUE(contains(document.text({}), "The first spike is at step 2, rank 3, in activation fc.output"));
  EXPECT_TRUE(split(rendered(document, ReportFormat::csv), '\n').at(1).ends_with(",yes"));
  EXPECT_TRUE(contains(rendered(document, ReportFormat::html), "<svg"));
  EXPECT_EQ(first_of(findings.history, 3), "3 rank3 activation fc.output");
}

TEST(Monitor, ReadsAnUnfinishedFileAndRefusesANewerOne) {
  const Scratch scratch;
  const std::string whole = read_file(source_path("tests/fixtures/monitor-v1/monitor.jsonl"));
  const History cut = read_history(scratch.write("monitor.jsonl", whole.substr(0, whole.size() - 20)));
  EXPECT_EQ(cut.steps.size(), 3);
  EXPECT_FALSE(cut.damaged);
  EXPECT_TRUE(read_history(scratch.write("monitor.jsonl", whole + "{]\n")).damaged);
  scratch.write("monitor.jsonl", R"({"format":"opcheck-monitor","version":2,"rank":0})");
  EXPECT_TRUE(contains(error_of([&] { read_history(scratch.path()); }), "Upgrade opcheck"));
}

TEST(Monitor, SaysWhatAWrongFolderIs) {
  EXPECT_TRUE(contains(error_of([] { read_history(source_path("cases/demo")); }), "a dump of calls"));
  EXPECT_TRUE(contains(error_of([] { read_history(source_path("cmake")); }), "no monitor's file"));
}

TEST(Monitor, IsQuietOnLongNoisyRunsAndOnGrowthFromZero) {
  std::mt19937 random(1);
  std::lognormal_distribution<double> noise(0, 0.7);
  const auto noisy = [&](int step) { return noise(random) / std::sqrt(1 + step); };
  EXPECT_EQ(first_of(one_series(Kind::gradient, 100'000, noisy)), "nothing");
  EXPECT_EQ(first_of(one_series(Kind::parameter, 3000, [](int step) { return 1e-9 * step * step * step; })),
            "nothing");
  EXPECT_EQ(first_of(one_series(Kind::gradient, 100'000,
                                [&](int step) { return noisy(step) * (step == 99'000 ? 1e5 : 1); })),
            "99000 rank0 gradient x");
}

TEST(Monitor, FollowsAGradualRunawayBackToItsStart) {
  // It has doubled 8 steps after step 900.
  const auto growing = [](int step) { return step > 990 ? kNaN : std::pow(1.1, std::max(step - 900, 0)); };
  EXPECT_EQ(first_of(one_series(Kind::activation, 1000, growing)), "908 rank0 activation x");
}

TEST(Monitor, OrdersMsprobesRanksMicroStepsAndModules) {
  const Scratch scratch;
  for (const int rank : {0, 1}) {
    for (int step = 0; step < 4; ++step) {
      std::string forward = "vpp_stage;name;step;micro_step;norm;shape;dtype\r\n";
      for (const int micro : {0, 1}) {
        const int size = rank == 1 && step == 3 && micro == 1 ? 500 : 1;
        for (const char* tensor : {"a.b.output", "a.input", "a.output"})
          forward += fmt::format("0;{};{};{};{},5;\"[2, 2]\";torch.float32\r\n", tensor, step, micro, size);
      }
      const std::string folder = fmt::format("Jan01_00-00-00-rank{}-ab/", rank),
                        range = fmt::format("_{0}-{0}.csv", step);
      scratch.write(fmt::format("{}actv{}", folder, range), forward);
      scratch.write(
          fmt::format("{}actv_grad{}", folder, range),
          fmt::format("vpp_stage,name,step,micro_step,norm,shape,dtype\n0,a.input,{},0,nan,nan,nan\n", step));
      scratch.write(fmt::format("{}grad_reduced{}", folder, range),
                    fmt::format("vpp_stage,name,step,norm\n0,a.weight,{},{}\n", step, step == 3 ? 1e6 : 1));
    }
  }
  const History history = read_history(scratch.path());
  EXPECT_FALSE(history.damaged);
  EXPECT_EQ(first_of(history), "3 rank1 activation a.input");
  EXPECT_EQ(find_onset(history, 0).first->sample->micro_step, 1);
  fs::copy(scratch.path() / "Jan01_00-00-00-rank0-ab", scratch.path() / "Jan02_00-00-00-rank0-cd");
  EXPECT_TRUE(contains(error_of([&] { read_history(scratch.path()); }), "several runs"));
}

TEST(Monitor, FindsASpikeInTheInputOfMsprobesUnnamedRootModule) {
  const Scratch scratch;
  for (int step = 0; step < 3; ++step) {
    std::string text = "vpp_stage,name,step,micro_step,norm,min,max,mean,nans,zeros,shape,dtype\n";
    // msProbe lists a module after those inside it.
    for (const char* tensor : {"0.input", "0.output", "1.input", "1.output", ".input", ".output"}) {
      text += fmt::format("0,{0},{1},0,{2},-{2},{2},0.1,0,0.0,\"[3, 4]\",torch.float32\n", tensor, step,
                          step == 2 ? 3000 : 3);
    }
    scratch.write(fmt::format("Jan01_00-00-00-rank0-ab/actv_{0}-{0}.csv", step), text);
  }
  EXPECT_EQ(first_of(read_history(scratch.path())), "2 rank0 activation .input");
}

TEST(Monitor, ReadsMsprobesSecondVersion) {
  const Scratch scratch;
  scratch.write("rank_2/module_step0-1.csv",
                "vpp_stage,step,module_name,scope,min,max,nans\n"
                "0,0,a.input.1,forward,-inf,0.0,0\n"
                "0,0,a.grad_input.0,backward,-1,1,0\n0,0,a.grad_output.0,backward,-1,1,0\n"
                "0,1,a.grad_input.0,backward,nan,nan,4\n0,1,a.grad_output.0,backward,nan,nan,1\n");
  EXPECT_EQ(first_of(read_history(scratch.path())), "1 rank2 activation_gradient a.output.0");
}

}  // namespace
}  // namespace opcheck::monitor
