// Where sound kernels differ, each choice passes, and what no kernel may choose still fails.

#include "support.hpp"

namespace opcheck::test {
namespace {

Tensor floats(const Shape& shape, const std::vector<double>& values) {
  return Tensor::of(DType::fp32, shape, values);
}

Verdict verdict_of(const std::string& op, const std::vector<Tensor>& inputs, const Tensor& output,
                   const std::vector<std::string>& attributes = {}) {
  return check_case(op, inputs, output, with_attributes(attributes)).verdict;
}

TEST(FreeChoices, PaddingBesideAnInfiniteWeightIsMultipliedOrSkipped) {
  const auto verdict = [](const std::vector<double>& y) {
    return verdict_of("conv1d", {floats({1, 1, 3}, {1, -2, 3}), floats({1, 1, 2}, {kInf, 5})},
                      floats({1, 1, 4}, y), {"padding=1"});
  };
  EXPECT_EQ(verdict({kNaN, kInf, -kInf, kInf}), Verdict::pass);
  EXPECT_EQ(verdict({5, kInf, -kInf, kInf}), Verdict::pass);
  EXPECT_EQ(verdict({6, kInf, -kInf, kInf}), Verdict::fail);
  EXPECT_EQ(verdict({5, kInf, kInf, kInf}), Verdict::fail);
}

TEST(FreeChoices, NanHasAnySlopeAndEitherSign) {
  const Tensor x = floats({3}, {kNaN, 2, -3});
  const Tensor g = floats({3}, {4, 5, 6});
  EXPECT_EQ(verdict_of("abs_backward", {g, x}, floats({3}, {4, 5, -6})), Verdict::pass);
  EXPECT_EQ(verdict_of("abs_backward", {g, x}, floats({3}, {4, 5, 6})), Verdict::fail);
  EXPECT_EQ(verdict_of("sign", {x}, floats({3}, {kNaN, 1, -1})), Verdict::pass);
  EXPECT_EQ(verdict_of("sign", {x}, floats({3}, {1, 1, -1})), Verdict::fail);
}

TEST(FreeChoices, ALossHasItsLimitingSlopeAtInfinity) {
  const std::vector<Tensor> inputs = {floats({2}, {1, 1}), floats({2}, {kInf, -kInf}),
                                      floats({2}, {0.5, 0.5})};
  EXPECT_EQ(verdict_of("huber_loss_backward", inputs, floats({2}, {1, -1}), {"reduction=none", "wrt=input"}),
            Verdict::pass);
  EXPECT_EQ(verdict_of("binary_cross_entropy_with_logits_backward", inputs, floats({2}, {-kInf, kInf}),
                       {"reduction=none", "wrt=target"}),
            Verdict::pass);
}

TEST(FreeChoices, NanIsTheMinimum) {
  const Tensor x = floats({1, 3}, {2, kNaN, -3});
  EXPECT_EQ(verdict_of("argmin", {x}, Tensor::of_indices({1}, {1}), {"dim=1"}), Verdict::pass);
  EXPECT_EQ(verdict_of("argmin", {x}, Tensor::of_indices({1}, {2}), {"dim=1"}), Verdict::fail);
}

TEST(FreeChoices, ASortsGradientMayOrderTiesEitherWay) {
  const std::vector<Tensor> inputs = {floats({3}, {10, 20, 30}), floats({3}, {7, 1, 7})};
  EXPECT_EQ(verdict_of("sort_backward", inputs, floats({3}, {30, 10, 20})), Verdict::pass);
  EXPECT_EQ(verdict_of("sort_backward", inputs, floats({3}, {20, 10, 20})), Verdict::fail);
  EXPECT_EQ(verdict_of("sort_backward", inputs, floats({3}, {30, 10, 20}), {"stable=true"}), Verdict::fail);
}

TEST(FreeChoices, ASourcePositionMayRoundAcrossAWholeNumber) {
  // The one output lies on the middle input.
  const auto verdict = [](double trace) {
    return verdict_of("interpolate_backward", {floats({1, 1, 1}, {1}), floats({1, 1, 3}, {1, 2, 3})},
                      floats({1, 1, 3}, {trace, 1, 0}), {"size=1", "mode=linear"});
  };
  EXPECT_EQ(verdict(1e-7), Verdict::pass);
  EXPECT_EQ(verdict(1e-2), Verdict::fail);
}

}  // namespace
}  // namespace opcheck::test
