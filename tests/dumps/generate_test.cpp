#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/statistics.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

constexpr std::nullopt_t kNull = std::nullopt;

Statistics statistics_of(const Tensor& tensor) {
  const std::vector<double> v = tensor.values();
  const auto [min, max] = std::ranges::minmax(v);
  return {tensor.dtype(),
          tensor.shape(),
          min,
          max,
          std::accumulate(v.begin(), v.end(), 0.0) / tensor.size(),
          std::sqrt(std::inner_product(v.begin(), v.end(), v.begin(), 0.0))};
}

TEST(Generate, HonoursRangeMeanAndNorm) {
  const Tensor x = random_tensor(DType::fp32, {40, 50}, 1);
  const auto shaped = [&](DType dtype, double (*function)(double)) { return mapped(x, dtype, function); };
  for (const Tensor& real :
       {x, random_tensor(DType::fp16, {12}, 2), random_tensor(DType::fp32, {300}, 3, 0.02, 1),
        random_tensor(DType::bf16, {999}, 4, 1e-20), with_element(x, 7, 5000),
        shaped(DType::fp16, [](double v) { return std::max(v, 0.0); }),
        shaped(DType::fp32, [](double v) { return std::exp(3 * v); }),
        shaped(DType::fp32, [](double v) { return v > 2.5 ? -0.125 : 0; }),
        shaped(DType::fp32, [](double v) { return v > 0.5 ? -3e38 : 0; }),
        shaped(DType::int64, [](double v) { return 500 + 100 * v; })}) {
    const Statistics wanted = statistics_of(real);
    const Statistics made = statistics_of(generate(wanted, 5));
    SCOPED_TRACE(*wanted.max);
    EXPECT_EQ(made.shape, wanted.shape);
    EXPECT_EQ(made.min, wanted.min);
    EXPECT_EQ(made.max, wanted.max);
    EXPECT_NEAR(*made.mean, *wanted.mean, 2e-3 * *wanted.norm / std::sqrt(real.size()));
    EXPECT_NEAR(*made.norm, *wanted.norm, 2e-3 * *wanted.norm);
  }
}

TEST(Generate, ASeedAlwaysGivesTheSameBits) {
  const auto bits = [](std::uint64_t seed) {
    const Tensor made = generate({DType::fp32, {1000}, -3, 4, 0.25, 33}, seed);
    return stable_hash({reinterpret_cast<const char*>(made.data()), 4000});
  };
  EXPECT_EQ(bits(0), 14290779519783118563U);
  EXPECT_NE(bits(1), bits(0));
}

TEST(Generate, AnOverflowedNormIsALowerBound) {
  const Statistics made = statistics_of(generate({DType::fp16, {64}, -9000, 9000, 0, kInf}, 0));
  EXPECT_EQ(made.max, 9000);
  EXPECT_GT(made.norm, 65504);
}

TEST(Generate, MasksHaveTwoValuesAndLeaveEveryRowOpen) {
  for (const Statistics& mask : {Statistics{DType::fp16, {50, 4}, -65504, 0, -40000, kInf},
                                 Statistics{DType::fp32, {50, 4}, -kInf, 0, -kInf, kInf}}) {
    const std::vector<double> v = generate(mask, 0).values();
    EXPECT_EQ(std::ranges::count(v, 0) + std::ranges::count(v, *mask.min), 200);
    EXPECT_GE(std::ranges::count(v, *mask.min), 100);
    for (std::size_t i = 0; i < v.size(); i += 4) EXPECT_EQ(v[i], 0);
  }
}

TEST(Generate, IndicesAndLabelsStayValid) {
  const Statistics indices = statistics_of(generate({DType::int64, {500}, 3, 95, kNull, kNull}, 0));
  EXPECT_EQ(indices.min, 3);
  EXPECT_EQ(indices.max, 95);
  const std::vector<double> labels =
      generate_labels({DType::int64, {500}, -100, 9, kNull, kNull}, 0).values();
  EXPECT_GT(std::ranges::count(labels, -100), 0);
  for (const double label : labels) EXPECT_TRUE(label == -100 || (label >= 0 && label <= 9)) << label;
}

TEST(Generate, AnInfiniteExtremeIsOneElementAndTheRestStayInRange) {
  for (const auto& [min, max] : {std::pair(-kInf, -500.0), {-kInf, kInf}, {2.0, kInf}}) {
    const std::vector<double> v = generate({DType::fp32, {9, 9}, min, max, kNaN, kInf}, 0).values();
    EXPECT_EQ(std::ranges::min(v), min);
    EXPECT_EQ(std::ranges::max(v), max);
    EXPECT_LE(std::ranges::count(v, kInf), 1);
  }
}

TEST(Generate, DeclinesWhatDescribesNoTensor) {
  EXPECT_THROW(generate({DType::fp32, {4}, kNaN, kNaN, kNaN, kNaN}, 0), Unsupported);
  EXPECT_THROW(generate({DType::fp32, {4}, 2, 1, kNull, kNull}, 0), Unsupported);
  EXPECT_THROW(generate({DType::fp32, {1 << 20, 1 << 20}, 0, 1, kNull, kNull}, 0), Unsupported);
}

}  // namespace
}  // namespace opcheck::test
