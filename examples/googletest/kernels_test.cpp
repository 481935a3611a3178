// Two kernels, and their tests. No test needs an expected value or a tolerance.

#include <cmath>
#include <opcheck/gtest.hpp>
#include <random>

namespace {

std::vector<float> gelu(std::vector<float> x) {
  for (float& value : x) value *= 0.5F * std::erfc(-0.70710678F * value);
  return x;
}

std::vector<float> rms_norm(std::vector<float> x, const std::vector<float>& weight, float eps) {
  for (std::size_t row = 0; row < x.size(); row += weight.size()) {
    float squares = 0;
    for (std::size_t i = 0; i < weight.size(); ++i) squares += x[row + i] * x[row + i];
    const float scale = 1 / std::sqrt(squares / static_cast<float>(weight.size()) + eps);
    for (std::size_t i = 0; i < weight.size(); ++i) x[row + i] *= scale * weight[i];
  }
  return x;
}

std::vector<float> random_values(std::size_t count) {
  std::mt19937 generator(count);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(generator);
  return values;
}

TEST(Kernels, Gelu) {
  const std::vector<float> x = random_values(1000);
  EXPECT_TRUE(opcheck::passes(opcheck::check("gelu", {x}, {gelu(x)})));
}

TEST(Kernels, RmsNorm) {
  const std::vector<float> x = random_values(8 * 64);
  const std::vector<float> weight = random_values(64);
  const std::vector<float> y = rms_norm(x, weight, 1e-3F);
  EXPECT_TRUE(
      opcheck::passes(opcheck::check("rms_norm", {{x, {8, 64}}, weight}, {{y, {8, 64}}}, {"eps=1e-3"})));
}

// A whole dump or suite. Here the kernels are in Python, and a plugin's path would do as well.
TEST(Kernels, OnAModelsCalls) {
  opcheck::Options options;
  options.input = SHARE "/opcheck/cases/demo";
  options.backends = {"python:" SHARE "/doc/opcheck/examples/python/numpy_kernels.py"};
  EXPECT_TRUE(opcheck::passes(opcheck::check(options)));
}

// Run it with --gtest_also_run_disabled_tests to see a failure.
TEST(Kernels, DISABLED_GeluThroughSigmoid) {
  const std::vector<float> x = random_values(1000);
  std::vector<float> y = x;
  for (float& value : y) value /= 1 + std::exp(-1.702F * value);
  EXPECT_TRUE(opcheck::passes(opcheck::check("gelu", {x}, {y})));
}

}  // namespace
