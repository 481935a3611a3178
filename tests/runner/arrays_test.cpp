// The public interface for a kernel's own tests.

#include <array>
#include <cmath>

#include "opcheck/gtest.hpp"
#include "runner/check/check_arrays.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

using Floats = std::vector<float>;

::testing::AssertionResult is_error(const Result& result, const std::string& message) {
  if (result.verdict != Verdict::error || passes(result, Warnings::pass))
    return ::testing::AssertionFailure() << describe(result);
  return contains(passes(result).message(), message);
}

TEST(Arrays, RecordsInMemoryAreReadAsADumpsAre) {
  const Floats x{-1, 2}, right{-0.5, 2};
  const auto call = [](const std::string& id, const std::string& members) {
    return R"({"record": "call", "id": ")" + id + R"(", "outputs": [{"array": 1}], )" + members + "}\n";
  };
  const std::string index =
      "{}\n" +
      call("a", R"("op": "aten::leaky_relu", "inputs": {"self": {"array": 0}}, )"
                R"("attributes": {"negative_slope": 0.5})") +
      call("b", R"("op": "plain::nn.ReLU", "inputs": {"input_0": {"array": 0}})") +
      call("c", R"("op": "plain::relu", "inputs": {"x": {"array": 0}}, "attributes": {"slope": 1})") +
      R"({"record": "end"})";
  const std::vector<Result> results = check_records(index, {x, right}, {});
  ASSERT_EQ(results.size(), 3U);
  EXPECT_TRUE(passes(results[0]));
  EXPECT_EQ(results[1].verdict, Verdict::fail);
  EXPECT_TRUE(is_error(results[2], "has no argument 'slope'"));
}

TEST(Arrays, AFailureNamesItsCauseAndTheWorstElement) {
  Floats x, exact, sigmoid_form;
  for (int i = -200; i < 200; ++i) {
    const double value = x.emplace_back(static_cast<float>(i) / 64);
    exact.push_back(static_cast<float>(value * std::erfc(-value / std::sqrt(2.0)) / 2));
    sigmoid_form.push_back(static_cast<float>(value / (1 + std::exp(-1.702 * value))));
  }
  EXPECT_TRUE(passes(check("GELU", {x}, {exact})));
  const ::testing::AssertionResult failure = passes(check("GELU", {x}, {sigmoid_form}), Warnings::pass);
  EXPECT_FALSE(failure);
  for (const char* part : {"fail", "gelu", "fp32 [400]", "approximation", "sigmoid", "got ", "exact "})
    EXPECT_TRUE(contains(failure.message(), part));

  Options loose;
  loose.standard = "tolerance";
  loose.threshold_overrides = {"atol=0.1"};
  EXPECT_TRUE(passes(check("gelu", {x}, {sigmoid_form}, {}, loose)));
}

TEST(Arrays, ShapesStridesAndAttributesCount) {
  const Floats a{1, 2, 3, 4, 5, 6};
  EXPECT_TRUE(passes(check("sum", {{a, {2, 3}}}, {Floats{5, 7, 9}}, {"dim=0"})));
  EXPECT_FALSE(passes(check("sum", {{a, {3, 2}}}, {Floats{5, 7, 9}}, {"dim=1"})));
  EXPECT_TRUE(passes(check("sum", {Array(a, {3, 2}).strided({1, 3})}, {Floats{5, 7, 9}}, {"dim=1"})));
  EXPECT_TRUE(passes(check("sum", {a}, {{Floats{21}, {}}})));
}

TEST(Arrays, DtypesComeFromTheElementsOrByName) {
  const std::array<double, 3> wide{1, 3, 2};
  const std::array<std::int64_t, 1> place{1};
  EXPECT_TRUE(passes(check("argmax", {wide}, {{place, {}}})));
  EXPECT_TRUE(passes(check("gt", {wide}, {std::array{false, true, false}}, {"other=2"})));
  EXPECT_EQ(check("abs", {std::array<std::int8_t, 1>{-3}}, {std::array<std::int8_t, 1>{3}}).dtype, "int8");
  const std::vector<std::uint16_t> x{0x3F80, 0x4040};        // 1 and 3 in bf16
  const std::vector<std::uint16_t> squares{0x3F80, 0x4110};  // 1 and 9
  EXPECT_TRUE(passes(check("square", {{x, {2}, "bf16"}}, {{squares, {2}, "bf16"}})));
  EXPECT_FALSE(passes(check("square", {{x, {2}, "fp16"}}, {{squares, {2}, "fp16"}})));
}

TEST(Arrays, AnInputMayBeNamed) {
  const Floats x{-1, 1}, extra{10, 20}, shifted{9, 21};
  EXPECT_TRUE(passes(check("layer_norm", {x, Array(extra).named("bias")}, {shifted}, {"eps=0"})));
  EXPECT_FALSE(passes(check("layer_norm", {x, extra}, {shifted}, {"eps=0"})));
}

TEST(Arrays, WhatWasNotCheckedNeverPasses) {
  const Floats x{1, 2, 3, 4};
  EXPECT_TRUE(is_error(check("relu", {{x, {3}}}, {{x, {3}}}), "input_0: it has 16 bytes"));
  EXPECT_TRUE(is_error(check("relu", {x}, {{x, {5}}}), "output_0: it has 16 bytes"));
  EXPECT_TRUE(is_error(check("relu", {Array(x).strided({2})}, {x}), "does not fit"));
  EXPECT_TRUE(is_error(check("relu", {{x, {4}, "fp33"}}, {x}), "'fp33' is no dtype"));
  EXPECT_TRUE(is_error(check("relu", {x, x}, {x}), "no tensor input 1"));
  EXPECT_TRUE(is_error(check("relu", {x, Array(x).named("bais")}, {x}), "bais"));
  EXPECT_TRUE(is_error(check("matmul", {x}, {x}), "Add input_1"));
  EXPECT_TRUE(contains(error_of([&] { check("relu", {x}, {x}, {"slope=2"}); }), "not an attribute"));
  EXPECT_FALSE(passes(check("relu", {x}, {{x, {2, 2}}}), Warnings::pass));
  EXPECT_FALSE(passes(check("relu", {x}, {x, x}), Warnings::pass));

  EXPECT_TRUE(contains(error_of([&] { check("rleu", {x}, {x}); }), "unknown operator"));
  EXPECT_TRUE(contains(error_of([&] { check("relu,abs", {x}, {x}); }), "not one operator"));
  EXPECT_TRUE(contains(error_of([&] { check("relu", {x}, {}); }), "no output"));
  Options replay;
  replay.backends = {"eigen"};
  EXPECT_TRUE(contains(error_of([&] { check("relu", {x}, {x}, {}, replay); }), "not replayed"));
}

TEST(Arrays, OnlyAWarningMayBeLetThrough) {
  for (const Verdict verdict : {Verdict::pass, Verdict::warn, Verdict::fail, Verdict::skip, Verdict::error}) {
    Report report;
    report.calls = 1;
    report.results.emplace_back().verdict = verdict;
    const bool lenient = verdict == Verdict::pass || verdict == Verdict::warn;
    EXPECT_EQ(static_cast<bool>(passes(report.results[0])), verdict == Verdict::pass);
    EXPECT_EQ(static_cast<bool>(passes(report)), verdict == Verdict::pass);
    EXPECT_EQ(static_cast<bool>(passes(report.results[0], Warnings::pass)), lenient);
    EXPECT_EQ(static_cast<bool>(passes(report, Warnings::pass)), lenient);
  }
}

}  // namespace
}  // namespace opcheck::test
