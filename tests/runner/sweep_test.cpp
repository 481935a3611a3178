#include "runner/sweep/sweep.hpp"

#include <cmath>

#include "base/errors.hpp"
#include "reference/mpfr_arithmetic.hpp"
#include "runner/sweep/subject.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

using exhaustive::InputKind;
using exhaustive::InputRange;
using exhaustive::NumberLine;
using exhaustive::Outcome;
using Function = std::function<double(double)>;

class Mock final : public Backend {
 public:
  explicit Mock(Function function, bool stateful = false)
      : function_(std::move(function)), stateful_(stateful) {}

  [[nodiscard]] std::string name() const override { return "mock"; }
  [[nodiscard]] std::string version() const override { return "1"; }
  [[nodiscard]] bool offers(const Operator&) const override { return true; }
  [[nodiscard]] bool keeps_state() const override { return stateful_; }
  [[nodiscard]] Computed run(const Replay& replay) const override {
    return {{mapped(replay.arguments.tensor("input"), replay.arguments.dtype, function_)}, ""};
  }

 private:
  Function function_;
  bool stateful_;
};

Options asking(const std::string& op, const std::string& dtype, std::vector<std::string> attributes = {}) {
  Options options = with_attributes(std::move(attributes));
  options.ops = {op};
  options.dtype = dtype;
  options.direction = "forward";
  return options;
}

Outcome swept(const Options& options, const Mock& backend, const std::string& range = "", int threads = 1) {
  const auto mpfr = make_mpfr_arithmetic(options.mpfr_bits);
  ThreadPool pool(threads);
  const JudgeContext context{Standard::budget, ReferenceMode::automatic, find_instruction_set("auto"), *mpfr,
                             pool};
  return exhaustive::sweep({exhaustive::subjects_from(options, range).at(0), backend, {{}, {}}, context});
}

double exact_tanh(double x) { return std::tanh(x); }

TEST(Exhaustive, TheLineHoldsEveryValueInOrder) {
  for (const DType dtype : {DType::fp16, DType::bf16, DType::fp8_e4m3, DType::fp8_e5m2}) {
    const NumberLine line(dtype);
    const std::vector<double> values = line.padded(line.whole()).values();
    ASSERT_EQ(std::ssize(values), Index{1} << (8 * size_of(dtype)));
    for (Index i = 1; i < std::ssize(values); ++i) {
      const int kind = std::fpclassify(values[i]);
      const InputKind due = kind == FP_NAN                                      ? InputKind::nan
                            : kind == FP_INFINITE                               ? InputKind::infinity
                            : kind == FP_ZERO                                   ? InputKind::zero
                            : std::abs(values[i]) < format_of(dtype).min_normal ? InputKind::subnormal
                                                                                : InputKind::normal;
      ASSERT_EQ(line.kind({i, i}), due);
      ASSERT_FALSE(values[i] <= values[i - 1] && 2 * i != std::ssize(values));
    }
  }
  EXPECT_EQ(NumberLine(DType::fp32).whole().size(), Index{1} << 32);
  EXPECT_EQ(NumberLine(DType::fp32).between(1, 2).size(), (1 << 23) + 1);
  EXPECT_EQ(NumberLine(DType::fp32).between(0, 0).size(), 2);
}

TEST(Exhaustive, FindsASingleWrongInput) {
  struct Case {
    const char* dtype;
    const char* range;
    double input;
    InputKind kind;
  };
  for (const Case& c :
       {Case{"bf16", "", -0.75, InputKind::normal}, Case{"fp16", "", 0x1p-24, InputKind::subnormal},
        Case{"fp16", "", -kInf, InputKind::infinity}, Case{"fp8_e4m3", "", -0.0, InputKind::zero},
        Case{"fp8_e5m2", "", 57344, InputKind::normal},
        Case{"fp32", "0.99:1.01", 0x1.00a3d2p0, InputKind::normal},
        Case{"fp32", "-1e-40:1e-40", -0x1p-149, InputKind::subnormal},
        Case{"fp32", "3.4e38:", format_of(DType::fp32).max, InputKind::normal}}) {
    SCOPED_TRACE(c.input);
    const Mock kernel([&](double x) {
      return x == c.input && std::signbit(x) == std::signbit(c.input) ? 7 : std::tanh(x);
    });
    const Outcome outcome = swept(asking("tanh", c.dtype), kernel, c.range);
    EXPECT_EQ(outcome.verdict, Verdict::fail);
    EXPECT_EQ(outcome.beyond, 1);
    ASSERT_EQ(outcome.ranges.size(), 1);
    EXPECT_EQ(outcome.ranges[0].low, c.input);
    EXPECT_EQ(outcome.ranges[0].high, c.input);
    EXPECT_EQ(outcome.ranges[0].kind, c.kind);
  }
}

TEST(Exhaustive, TheWorstUlpCountsInputsThatPass) {
  const auto kernel = [](double x) { return std::tanh(x) + (x == 0.50390625 ? 0x1p-23 : 0); };
  const Outcome outcome = swept(asking("tanh", "fp32"), Mock(kernel), "0.5:0.51");
  const long double miss = static_cast<float>(kernel(0.50390625)) - std::tanh(0.50390625L);
  EXPECT_EQ(outcome.verdict, Verdict::pass);
  EXPECT_EQ(outcome.worst_ulp.value().input, 0.50390625);
  EXPECT_NEAR(outcome.worst_ulp->ulp, static_cast<double>(miss * 0x1p25L), 1e-10);
}

TEST(Exhaustive, AFaultThatDoesNotRecurStillFails) {
  bool first = true;
  const Mock kernel([&](double x) { return x == 2 && std::exchange(first, false) ? -5 : std::tanh(x); });
  EXPECT_EQ(swept(asking("tanh", "bf16"), kernel, "1:4").verdict, Verdict::fail);
}

TEST(Exhaustive, RangesAgreeWithTheCheckOnAnyNumberOfThreads) {
  const auto kernel = [](double x) {
    return std::abs(x) < 0x1p-14 ? 0 : x > 100 ? kNaN : x >= -2 && x <= -0.5 ? x : std::tanh(x);
  };
  const Outcome outcome = swept(asking("tanh", "fp16"), Mock(kernel));
  const Outcome threaded = swept(asking("tanh", "fp16"), Mock(kernel), "", 3);
  ASSERT_EQ(outcome.ranges.size(), 5);
  ASSERT_EQ(threaded.ranges.size(), 5);
  const NumberLine line(DType::fp16);
  for (std::size_t i = 0; i < outcome.ranges.size(); ++i) {
    const InputRange& range = outcome.ranges[i];
    const Tensor x = line.padded(line.between(range.low, range.high)).sliced(0, 0, range.inputs);
    const Result checked = check_case("tanh", {x}, mapped(x, DType::fp16, kernel));
    EXPECT_TRUE(has_verdict(checked, range.verdict));
    EXPECT_EQ(checked.metrics.value().beyond, range.affected);
    EXPECT_EQ(threaded.ranges[i].message, range.message);
  }
  EXPECT_EQ(outcome.ranges[0].low, -2);
  EXPECT_EQ(outcome.ranges[0].high, -0.5);
  EXPECT_EQ(outcome.ranges[1].cause, "flush-to-zero");
  EXPECT_EQ(outcome.ranges[3].high, 65504);
  EXPECT_EQ(outcome.special, outcome.ranges[3].affected + 1);
  EXPECT_EQ(outcome.ranges[4].kind, InputKind::infinity);
}

TEST(Exhaustive, SeesTruncationAndResultsThatDoNotFit) {
  const Options cast = asking("cast", "fp16", {"dtype=fp8_e5m2"});
  const Outcome overflow = swept(cast, Mock([](double x) { return x; }), "1:");
  ASSERT_EQ(overflow.ranges.size(), 1);
  EXPECT_EQ(overflow.cause, "range");
  EXPECT_EQ(overflow.ranges[0].low, 61440);

  const Mock truncating([](double x) {
    const double step = ulp(DType::fp16, std::sqrt(x));
    return std::trunc(std::sqrt(x) / step) * step;
  });
  EXPECT_EQ(swept(asking("sqrt", "fp16"), truncating, "1:100").cause, "truncation");
}

TEST(Exhaustive, ACrashCostsOnlyItsBlock) {
  for (const bool stateful : {false, true}) {
    const Mock kernel(
        [](double x) {
          if (x == 3) reject("the kernel crashed");
          return std::tanh(x);
        },
        stateful);
    const Outcome outcome = swept(asking("tanh", "bf16"), kernel, "", 2);
    ASSERT_EQ(outcome.ranges.size(), 1);
    EXPECT_TRUE(outcome.ranges[0].low <= 3 && 3 <= outcome.ranges[0].high);
    EXPECT_EQ(outcome.checked, 65536 - 4096);
    EXPECT_EQ((exhaustive::SweepReport{"", "", "", {outcome}}.exit_status(false)), 3);
  }
}

TEST(Exhaustive, ProvingNothingIsNoPass) {
  const Mock declining([](double) -> double { decline("not today"); });
  for (const Outcome& outcome : {swept(asking("tanh", "bf16"), declining),
                                 swept(asking("log", "bf16"), Mock([](double) { return kNaN; }), "-2:-1")}) {
    EXPECT_EQ(outcome.verdict, Verdict::skip);
    EXPECT_EQ((exhaustive::SweepReport{"", "", "", {outcome}}.exit_status(false)), 2);
  }
}

TEST(Exhaustive, ADeclinedBlockIsNoPass) {
  const Mock kernel([](double x) {
    if (x == 3) decline("not this one");
    return std::tanh(x);
  });
  const Outcome outcome = swept(asking("tanh", "bf16"), kernel);
  EXPECT_EQ(outcome.checked, 65536 - 4096);
  EXPECT_EQ(outcome.verdict, Verdict::error);
  EXPECT_EQ((exhaustive::SweepReport{"", "", "", {outcome}}.exit_status(false)), 3);
}

TEST(Exhaustive, SweepsGradients) {
  Options options = asking("sin", "bf16");
  options.direction = "backward";
  EXPECT_EQ(swept(options, Mock([](double x) { return std::cos(x); }), "-9:9").verdict, Verdict::pass);
  EXPECT_EQ(swept(options, Mock(exact_tanh), "1:9").verdict, Verdict::fail);
}

TEST(Exhaustive, RefusesWithARemedy) {
  const auto refusal = [](const Options& options, const std::string& range = "") {
    return error_of([&] { exhaustive::sweep(options, range); });
  };
  EXPECT_TRUE(contains(refusal(asking("gelu", "fp64")), "Sweep fp32"));
  EXPECT_TRUE(contains(refusal(asking("softmax", "bf16")), "--input"));
  EXPECT_TRUE(contains(refusal(asking("pow", "bf16")), "--attr exponent="));
  EXPECT_TRUE(contains(refusal(asking("cast", "bf16")), "--attr dtype="));
  EXPECT_TRUE(contains(refusal(asking("gelu", "bf16", {"aproximate=tanh"})), "'approximate'"));
  for (const char* range : {"4:1", "4", "a:b", "nan:1", "1e6:1e7"})
    EXPECT_TRUE(contains(refusal(asking("gelu", "fp16"), range), "--range"));
}

}  // namespace
}  // namespace opcheck::test
