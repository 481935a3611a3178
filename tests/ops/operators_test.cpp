// Results worked out by hand. tests/pytorch/ holds every operator against PyTorch on random calls.

#include <cmath>

#include "support.hpp"

namespace opcheck::test {
namespace {

struct Example {
  std::string op;
  std::vector<Tensor> inputs;
  Tensor output;
  std::vector<std::string> attributes = {};
};

Tensor t(const Shape& shape, const std::vector<double>& values) {
  return Tensor::of(DType::fp32, shape, values);
}
Tensor v(const std::vector<double>& values) { return t({static_cast<Index>(values.size())}, values); }

std::vector<Example> examples() {
  const Tensor square = t({2, 2}, {1, 2, 3, 4});
  const double ln3 = std::log(3.0);
  return {
      {"gelu", {v({1, -1, -kInf, kInf})}, v({0.8413447460685429, -0.15865525393145707, 0, kInf})},
      {"gelu", {v({1, -kInf})}, v({0.8411919906082768, 0}), {"approximate=tanh"}},
      {"quick_gelu", {v({1})}, v({1 / (1 + std::exp(-1.702))})},
      {"silu", {v({ln3, -kInf})}, v({0.75 * ln3, 0})},
      {"relu", {v({2, -2, kNaN})}, v({2, 0, kNaN})},
      {"sigmoid", {v({ln3, -kInf})}, v({0.75, 0})},
      {"tanh", {v({ln3})}, v({0.8})},
      {"exp", {v({ln3, -kInf})}, v({3, 0})},
      {"log", {v({3, 0, -1})}, v({ln3, -kInf, kNaN})},
      {"sqrt", {v({2.25})}, v({1.5})},
      {"rsqrt", {v({4, 0})}, v({0.5, kInf})},
      {"pow", {v({-2, 4}), v({3, -0.5})}, v({-8, 0.5})},
      {"add", {square, v({10, 20})}, t({2, 2}, {21, 42, 23, 44}), {"alpha=2"}},
      {"sub", {v({5})}, v({3.5}), {"other=1.5"}},
      {"mul", {t({2, 1}, {1, 2}), v({3, 4})}, t({2, 2}, {3, 4, 6, 8})},
      {"div", {v({-7, 7}), v({2, 2})}, v({-4, 3}), {"rounding_mode=floor"}},
      {"cast", {v({-2.9, 2.9})}, Tensor::of(DType::int8, {2}, {-2, 2})},
      {"linear", {v({1, 1}), square, v({10, 20})}, v({13, 27})},
      {"matmul", {v({1, 1}), square}, v({4, 6})},
      {"bmm", {t({2, 1, 2}, {1, 2, 3, 4}), t({2, 2, 1}, {1, 1, 2, 0})}, t({2, 1, 1}, {3, 6})},
      {"addmm", {v({1, 2}), square, square}, t({2, 2}, {17, 26, 33, 50}), {"alpha=2", "beta=3"}},
      {"conv1d",
       {t({1, 1, 4}, {1, 2, 3, 4}), t({1, 1, 2}, {1, 10})},
       t({1, 1, 2}, {20, 42}),
       {"stride=2", "padding=1", "dilation=2"}},
      {"conv2d",
       {t({2, 1, 2}, {1, 2, 3, 4}), t({2, 1, 1, 2}, {1, 1, 1, -1}), v({1, 2})},
       t({2, 1, 1}, {4, 1}),
       {"groups=2"}},
      {"softmax", {v({100, 100, -kInf})}, v({0.5, 0.5, 0})},
      {"log_softmax", {t({3, 1}, {7, 7, 7})}, t({3, 1}, {-ln3, -ln3, -ln3}), {"axis=0"}},
      {"layer_norm", {v({1, 7}), v({5, 10}), v({1, 1})}, v({-2, 7}), {"eps=16"}},
      {"rms_norm", {v({1, 7})}, v({0.2, 1.4}), {"eps=0"}},
      {"group_norm", {t({1, 4}, {1, 3, 10, 0})}, t({1, 4}, {-1, 1, 1, -1}), {"num_groups=2", "eps=0"}},
      {"batch_norm", {square}, t({2, 2}, {-1, -1, 1, 1}), {"eps=0"}},
      {"batch_norm", {square, v({1, 0}), v({4, 16})}, t({2, 2}, {0, 0.5, 1, 1}), {"eps=0"}},
      {"sum", {square}, t({1, 2}, {4, 6}), {"dim=0", "keepdim=true"}},
      {"sum", {t({2, 0}, {})}, v({0, 0}), {"dim=1"}},
      {"mean", {square}, t({}, {2.5})},
      {"cumsum", {square}, t({2, 2}, {1, 2, 4, 6}), {"dim=0"}},
      {"sdpa",
       {t({2, 1}, {1, 1}), t({2, 1}, {0, ln3}), t({2, 1}, {4, 8})},
       t({2, 1}, {4, 7}),
       {"is_causal=true"}},
      {"sdpa",
       {t({2, 1}, {1, 1}), t({1, 1}, {1}), t({1, 1}, {5}), Tensor::of(DType::boolean, {2, 1}, {1, 0})},
       t({2, 1}, {5, 0})},
      {"embedding", {Tensor::of(DType::int64, {3}, {1, 1, 0}), square}, t({3, 2}, {3, 4, 3, 4, 1, 2})},
  };
}

TEST(Operators, WorkedExamplesPassAndWrongAnswersFailUnderEveryReference) {
  for (const Example& example : examples()) {
    for (const char* reference : {"auto", "fp32", "fp64", "mpfr"}) {
      SCOPED_TRACE(example.op + " " + reference);
      Options options = with_attributes(example.attributes);
      options.reference = reference;
      EXPECT_TRUE(
          has_verdict(check_case(example.op, example.inputs, example.output, options), Verdict::pass));
      const double change = is_float(example.output.dtype()) ? 0.01 : 1;
      const Tensor wrong =
          with_element(example.output, 0, static_cast<double>(example.output.at(0)) + change);
      EXPECT_TRUE(has_verdict(check_case(example.op, example.inputs, wrong, options), Verdict::fail));
    }
  }
}

TEST(Operators, TheWorstElementIsPlacedInTheResultsOwnAxes) {
  const Tensor right = t({3, 2}, {1, 2, 10, 20, 100, 200});
  const Result result =
      check_case("einsum", {v({1, 2}), v({1, 10, 100})}, right, with_attributes({"equation=i,j->ji"}));
  EXPECT_TRUE(has_verdict(result, Verdict::pass));
  const Tensor moved = with_element(right, 1, 99);
  EXPECT_EQ(check_case("einsum", {v({1, 2}), v({1, 10, 100})}, moved, with_attributes({"equation=i,j->ji"}))
                .worst->index,
            (Shape{0, 1}));
}

TEST(Operators, ArgumentsThatDoNotFitAreErrors) {
  const Tensor x = random_tensor(DType::fp32, {2, 3}, 1);
  EXPECT_TRUE(contains(check_case("matmul", {x, x}, x).message, "[2, 3] and [2, 3] cannot be multiplied"));
  EXPECT_TRUE(contains(check_case("softmax", {x}, x, with_attributes({"dim=2"})).message, "no axis 2"));
  EXPECT_TRUE(contains(check_case("gelu", {x}, x, with_attributes({"approximate=fast"})).message,
                       "erf (or none), tanh or quick"));
  EXPECT_TRUE(contains(check_case("embedding", {Tensor::of(DType::int64, {1}, {2}), x}, x).message,
                       "index 2 is outside"));
  EXPECT_TRUE(
      contains(check_case("exp", {x}, x.transposed()).message, "output_0.npy: the output has shape [3, 2]"));
}

TEST(Operators, ANaNBehindAnAttentionMaskMaySpreadOrNot) {
  const std::vector<Tensor> inputs = {t({2, 1}, {1, 1}), t({2, 1}, {1, 1}), t({2, 2}, {4, 1, kNaN, 1})};
  const Options causal = with_attributes({"is_causal=true"});
  EXPECT_TRUE(has_verdict(check_case("sdpa", inputs, t({2, 2}, {kNaN, 1, kNaN, 1}), causal), Verdict::pass));
  EXPECT_TRUE(has_verdict(check_case("sdpa", inputs, t({2, 2}, {4, 1, kNaN, 1}), causal), Verdict::pass));
  EXPECT_TRUE(has_verdict(check_case("sdpa", inputs, t({2, 2}, {4, 1, 2, 1}), causal), Verdict::fail));
}

}  // namespace
}  // namespace opcheck::test
