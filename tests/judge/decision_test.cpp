// The verdict as a function of measurements, and what is measured of ill-conditioned and uneven outputs.

#include <cmath>

#include "judge/verdict.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

Measurement measured(Index elements, Index beyond = 0, Index unproved = 0) {
  Measurement m;
  m.metrics = {elements, beyond, unproved};
  m.unproved = unproved;
  return m;
}

Decision decision_on(const std::vector<Measurement>& outputs) { return decide(outputs, std::nullopt); }

TEST(Decision, NoOutputCoversForAnUnprovedOne) {
  const Measurement unproved = measured(1000, 0, 11);
  for (const Measurement& other : {measured(10), measured(10, 1), measured(0)}) {
    EXPECT_TRUE(decision_on({unproved, other}).unchecked);
    EXPECT_TRUE(decision_on({other, unproved}).unchecked);
  }
  Measurement gross = measured(10, 1);
  gross.is_gross = true;
  EXPECT_EQ(decision_on({unproved, gross}).verdict, Verdict::fail);
}

TEST(Decision, AFewUnprovedElementsAreARemark) {
  const Decision decision = decision_on({measured(10), measured(1000, 0, 10)});
  EXPECT_EQ(decision.verdict, Verdict::pass);
  EXPECT_TRUE(contains(decision.message, "10 of 1000 elements prove nothing"));
}

TEST(Decision, AnEmptyOutputLeavesNothingUnchecked) {
  EXPECT_EQ(decision_on({measured(0), measured(5)}).verdict, Verdict::pass);
  const Decision decision = decision_on({measured(0)});
  EXPECT_EQ(decision.verdict, Verdict::skip);
  EXPECT_FALSE(decision.unchecked);
}

TEST(Decision, AnAllowedModeExcusesOnlyItsOwnOutput) {
  Measurement in_tf32 = measured(100, 100);
  in_tf32.diagnosis = {"input-precision", "multiplies in TF32", "", Verdict::warn};
  in_tf32.mode_allowed = true;
  EXPECT_EQ(decision_on({in_tf32, measured(5)}).verdict, Verdict::pass);
  EXPECT_EQ(decision_on({in_tf32, measured(5, 1)}).verdict, Verdict::warn);
}

/// With almost no eps, the rounding of the mean may be all that a constant row is normalised by.
TEST(Unproved, RowsThatOnlyAWideBudgetLetsThroughAreNoPass) {
  const Tensor x = Tensor::of(DType::fp32, {2, 4}, {1, -1, 1, -1, 1000, 1000, 1000, 1000});
  const auto verdict_on = [&](double last) {
    return check_case("layer_norm", {x}, Tensor::of(DType::fp32, {2, 4}, {1, -1, 1, -1, 0, 0, 0, last}),
                      with_attributes({"eps=1e-12"}));
  };
  EXPECT_TRUE(has_verdict(verdict_on(0), Verdict::pass));
  const Result garbage = verdict_on(1.5);
  EXPECT_TRUE(has_verdict(garbage, Verdict::skip));
  EXPECT_TRUE(garbage.unchecked);
  EXPECT_EQ(garbage.metrics.value().unprovable, 1);
}

TEST(LostValues, ZerosShowNoFormatAndAProductNoApproximation) {
  const Tensor x = random_tensor(DType::fp32, {8, 768}, 1, 12);
  EXPECT_EQ(check_case("layer_norm", {x}, Tensor::zeros(DType::fp32, x.shape())).cause, "region");
  const auto lose_small = [](double value) { return std::abs(value) < 0.5 ? 0 : 2 * value; };
  EXPECT_NE(check_case("mul", {x}, mapped(x, DType::fp32, lose_small), with_attributes({"other=2"})).cause,
            "approximation");
}

TEST(Neighbourhood, OneLostValueFailsBesideMasksAndLargeRows) {
  const Tensor zero = Tensor::zeros(DType::bf16, {1});
  for (const bool masks : {true, false}) {
    std::vector<double> values = random_tensor(DType::bf16, {16, 40}, 1).values();
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (masks ? i % 40 > 1 : i >= 40) values[i] = masks ? -100 : 256 * values[i];
    }
    values[0] = 0.5;
    const Tensor x = Tensor::of(DType::bf16, {16, 40}, values);
    EXPECT_TRUE(has_verdict(check_case("add", {x, zero}, with_element(x, 0, 0)), Verdict::fail));
    EXPECT_TRUE(has_verdict(check_case("add", {x, zero}, with_element(x, 0, 0.5 + 0x1p-6)), Verdict::warn));
  }
}

}  // namespace
}  // namespace opcheck::test
