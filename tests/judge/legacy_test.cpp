#include "judge/legacy/legacy.hpp"

#include "support.hpp"

namespace opcheck::test {
namespace {

/// A product with 1, whose exact result is x.
Result judged(const std::string& standard, const Tensor& x, const Tensor& got) {
  Options options = with_attributes({"other=1"});
  options.standard = standard;
  return check_case("mul", {x}, got, options);
}

Result scaled(const std::string& standard, DType dtype, double size, double factor) {
  const Tensor x = random_tensor(dtype, {3000}, 1, size / 10, size);
  return judged(standard, x, mapped(x, dtype, [=](double v) { return v * factor; }));
}

TEST(MsprobeStandard, TakesItsStepsInOrder) {
  EXPECT_TRUE(has_verdict(scaled("msprobe", DType::fp32, 100, 1.00005), Verdict::pass));
  EXPECT_TRUE(has_verdict(scaled("msprobe", DType::fp32, 100, 1.0005), Verdict::warn));
  EXPECT_TRUE(has_verdict(scaled("msprobe", DType::fp32, 100, 1.005), Verdict::fail));
  EXPECT_TRUE(has_verdict(scaled("msprobe", DType::fp16, 100, 1.005), Verdict::warn));
  EXPECT_TRUE(has_verdict(scaled("msprobe", DType::fp16, 100, 1.05), Verdict::fail));
  EXPECT_TRUE(contains(scaled("msprobe", DType::fp32, 1e-5, -1).message, "cosine"));
  EXPECT_TRUE(contains(scaled("msprobe", DType::fp32, 1e-5, 0).message, "all zero"));
}

TEST(MsprobeStandard, SaysWhenItMissesAFault) {
  const Result doubled = scaled("msprobe", DType::fp32, 1e-5, 2);
  EXPECT_TRUE(has_verdict(doubled, Verdict::pass));
  EXPECT_EQ(doubled.message, "it fails the default standard");
}

TEST(MsitStandard, NeedsStrictlyMoreThanItsShare) {
  EXPECT_TRUE(has_verdict(scaled("msit", DType::fp32, 1, 1 + 0x1p-21), Verdict::pass));
  EXPECT_TRUE(has_verdict(scaled("msit", DType::fp32, 1, 1 + 0x1p-19), Verdict::fail));
  for (const Index count : {1000, 1001}) {
    const Tensor x = random_tensor(DType::fp16, {count}, 1, 1, 10);
    EXPECT_TRUE(
        has_verdict(judged("msit", x, with_element(x, 0, 0)), count > 1000 ? Verdict::pass : Verdict::fail));
  }
}

TEST(LegacyStandards, SpecialValuesMustAgree) {
  const Tensor x = Tensor::of(DType::fp32, {3}, {1, -kInf, 2});
  for (const std::string& standard : legacy_standard_names()) {
    EXPECT_TRUE(has_verdict(judged(standard, x, x), Verdict::pass));
    EXPECT_TRUE(has_verdict(judged(standard, x, with_element(x, 0, kNaN)), Verdict::fail));
    EXPECT_TRUE(has_verdict(judged(standard, x, with_element(x, 1, 0)), Verdict::fail));
  }
}

TEST(MsprobeStandard, TellsLargeIntegersApart) {
  const Tensor x = Tensor::scalar(DType::int64, 0x1p60L + 1);
  EXPECT_TRUE(has_verdict(judged("msprobe", x, x), Verdict::pass));
  EXPECT_TRUE(has_verdict(judged("msprobe", x, Tensor::scalar(DType::int64, 0x1p60L)), Verdict::fail));
}

TEST(Details, LeaveSmallValuesOutOfTheRelativeErrors) {
  const OutputDetails d = judged("msprobe", Tensor::of(DType::fp32, {4}, {2, 4, 0, 0}),
                                 Tensor::of(DType::fp32, {4}, {3, 4, 0.25, 0}))
                              .details.at(0);
  EXPECT_DOUBLE_EQ(d.max_rel, 0.5);
  EXPECT_DOUBLE_EQ(d.mean_rel, 0.25);
  EXPECT_DOUBLE_EQ(d.rmse * d.rmse, 0.5);
  EXPECT_EQ(d.small_wrong, 0.5);
  EXPECT_EQ(d.balance, 0.5);
}

TEST(Ratios, HaveAFloorAndTighterLimitsForSomeApis) {
  const auto verdict = [](double rmse, double golden, const char* api, double special = 0) {
    return ratio_ruling({.dtype = "fp16", .shape = {9}, .special = special, .rmse = rmse},
                        {.dtype = "fp16", .shape = {9}, .rmse = golden}, api)
        .verdict;
  };
  EXPECT_EQ(verdict(0.15, 0.1, "gelu"), Verdict::pass);
  EXPECT_EQ(verdict(0.15, 0.1, "matmul"), Verdict::fail);
  EXPECT_EQ(verdict(0x1p-10, 0, "gelu"), Verdict::pass);
  EXPECT_EQ(verdict(0x1p-9, 0, "gelu"), Verdict::fail);
  EXPECT_EQ(verdict(0, 0, "gelu", 0.1), Verdict::fail);
}

}  // namespace
}  // namespace opcheck::test
