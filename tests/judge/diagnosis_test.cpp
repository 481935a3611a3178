#include <algorithm>
#include <cmath>

#include "support.hpp"

namespace opcheck::test {
namespace {

using Function = std::function<double(double)>;
using Row = std::vector<double>;

constexpr DType kHalf = DType::fp16;
constexpr DType kBfloat = DType::bf16;
constexpr DType kFloat = DType::fp32;

::testing::AssertionResult names(const Result& result, const std::string& cause, const std::string& words) {
  if (result.cause == cause) return contains(result.message, words);
  return ::testing::AssertionFailure() << "the cause is '" << result.cause << "': " << result.message;
}

double same(double x) { return x; }
double gelu(double x) { return 0.5 * x * std::erfc(-x / std::sqrt(2.0)); }

Function rounder(DType dtype) {
  return [dtype](double x) { return round_to(dtype, x); };
}

Result check_unary(const std::string& op, const Tensor& x, const Function& kernel) {
  return check_case(op, {x}, mapped(x, x.dtype(), kernel));
}

/// A matrix with `kernel` applied to each row.
Tensor by_rows(const Tensor& x, const std::function<void(Row&)>& kernel) {
  Row all;
  for (Index i = 0; i < x.extent(0); ++i) {
    Row row = x.sliced(0, i, 1).values();
    kernel(row);
    all.insert(all.end(), row.begin(), row.end());
  }
  return Tensor::of(x.dtype(), x.shape(), all);
}

struct Matmul {
  explicit Matmul(DType dtype)
      : a(random_tensor(dtype, {21, 403}, 1)), b(random_tensor(dtype, {403, 37}, 2)) {}

  Tensor a;
  Tensor b;
  Function read = same;
  Function keep = same;
  Index block = 1;
  Index terms = 403;
  bool backwards = false;

  [[nodiscard]] Tensor result() const {
    const Row left = mapped(a, DType::fp64, read).values();
    const Row right = mapped(b, DType::fp64, read).values();
    const Index columns = b.extent(1);
    Row y(a.extent(0) * columns);
    for (Index i = 0; i < std::ssize(y); ++i) {
      for (Index step = 0; step < terms; ++step) {
        const Index k = backwards ? terms - 1 - step : step;
        y[i] += left[i / columns * a.extent(1) + k] * right[k * columns + i % columns];
        if ((step + 1) % block == 0) y[i] = keep(y[i]);
      }
    }
    return Tensor::of(a.dtype(), {a.extent(0), columns}, y);
  }

  [[nodiscard]] Result check() const { return check_case("matmul", {a, b}, result()); }
};

/// Layer norm, which divides each deviation by spread(row, mean).
Result check_norm(const Tensor& x, const std::function<double(const Row&, double)>& spread) {
  const Tensor y = by_rows(x, [&](Row& row) {
    double mean = 0;
    for (const double v : row) mean += v / static_cast<double>(row.size());
    const double divisor = spread(row, mean);
    for (double& v : row) v = (v - mean) / divisor;
  });
  return check_case("layer_norm", {x}, y,
                    with_attributes({"normalized_shape=" + std::to_string(x.extent(1))}));
}

double variance(const Row& row, double mean, const Function& keep = same) {
  double total = 0;
  for (const double v : row) total += keep((v - mean) * (v - mean));
  return total / static_cast<double>(row.size());
}

Result check_softmax(const Tensor& x, const Function& exp, bool shift) {
  return check_case("softmax", {x}, by_rows(x, [&](Row& row) {
                      const double peak = shift ? *std::ranges::max_element(row) : 0;
                      double total = 0;
                      for (double& v : row) total += v = exp(v - peak);
                      for (double& v : row) v /= total;
                    }));
}

/// Linear interpolation in a table with 8 entries for each unit.
double tabled_exp(double x) {
  const double left = std::floor(8 * x) / 8;
  return std::lerp(std::exp(left), std::exp(left + 0.125), 8 * (x - left));
}

TEST(Diagnosis, AnotherGeluFormFailsHoweverSmallItsError) {
  const Result result = check_unary("gelu", random_tensor(kBfloat, {900}, 3),
                                    [](double x) { return x / (1 + std::exp(-1.702 * x)); });
  EXPECT_TRUE(names(result, "approximation", "computes x·sigmoid(1.702x), not the erf form"));
  EXPECT_TRUE(has_verdict(result, Verdict::fail));
}

TEST(Diagnosis, FindsAnAccumulatorAndItsBlocks) {
  Matmul kernel(kHalf);
  kernel.keep = rounder(kHalf);
  EXPECT_TRUE(names(kernel.check(), "accumulator-precision", "in fp16, term by term: that gives all"));
  kernel.block = 32;
  EXPECT_TRUE(names(kernel.check(), "accumulator-precision", "in blocks of 32"));
}

TEST(Diagnosis, HedgesWhereOnlyTheSizeOfTheErrorMatches) {
  Matmul kernel(kBfloat);
  kernel.keep = rounder(kBfloat);
  kernel.backwards = true;
  EXPECT_TRUE(names(kernel.check(), "accumulator-precision", "probably"));
}

TEST(Diagnosis, Tf32IsAWarningUnlessItHidesAnotherFault) {
  Matmul kernel(kFloat);
  kernel.read = [](double x) {
    const double step = std::ldexp(ulp(kFloat, x), 13);
    return std::nearbyint(x / step) * step;
  };
  EXPECT_TRUE(names(kernel.check(), "input-precision", "TF32"));
  EXPECT_TRUE(has_verdict(kernel.check(), Verdict::warn));
  EXPECT_TRUE(has_verdict(check_case("matmul", {kernel.a, kernel.b}, with_element(kernel.result(), 500, 1e3)),
                          Verdict::fail));

  const auto allowing = [&](const char* mode, const Tensor& output) {
    Options options;
    options.threshold_overrides = {mode};
    return check_case("matmul", {kernel.a, kernel.b}, output, options);
  };
  EXPECT_TRUE(has_verdict(allowing("allow_tf32=1", kernel.result()), Verdict::pass));
  EXPECT_TRUE(has_verdict(allowing("allow_flush_to_zero=1", kernel.result()), Verdict::warn));
  EXPECT_TRUE(has_verdict(allowing("allow_tf32=1", with_element(kernel.result(), 500, 1e3)), Verdict::fail));
  kernel.read = rounder(kBfloat);
  EXPECT_TRUE(has_verdict(allowing("allow_tf32=1", kernel.result()), Verdict::fail));
}

TEST(Diagnosis, FindsRoundedInputs) {
  Matmul kernel(kFloat);
  kernel.read = rounder(kBfloat);
  EXPECT_TRUE(names(kernel.check(), "input-precision", "rounds its inputs to bf16"));
  EXPECT_TRUE(has_verdict(kernel.check(), Verdict::fail));
}

TEST(Diagnosis, FindsLostTerms) {
  Matmul kernel(kBfloat);
  kernel.terms = 400;
  EXPECT_TRUE(names(kernel.check(), "formula", "the last 3 of the 403 terms"));
}

TEST(Diagnosis, FindsALostBias) {
  const Matmul kernel(kFloat);
  EXPECT_TRUE(names(check_case("linear", {kernel.a, kernel.b.transposed(), random_tensor(kFloat, {37}, 4)},
                               kernel.result()),
                    "formula", "does not add 'bias'"));
}

TEST(Diagnosis, FindsANarrowIntermediate) {
  EXPECT_TRUE(names(check_unary("silu", random_tensor(kFloat, {700}, 5),
                                [](double x) { return x * round_to(kHalf, 1 / (1 + std::exp(-x))); }),
                    "intermediate-precision", "keeps the result of sigmoid in fp16"));
}

TEST(Diagnosis, FindsAnUnfusedKernel) {
  const Function keep = rounder(kBfloat);
  const auto silu = [&](double x) { return keep(keep(x) / keep(1 + keep(std::exp(-keep(x))))); };
  EXPECT_TRUE(names(check_unary("silu", random_tensor(kFloat, {700}, 21), silu), "intermediate-precision",
                    "keeps every step in bf16"));
}

TEST(Diagnosis, FindsTheSlipsOfANorm) {
  const Tensor x = random_tensor(kFloat, {9, 80}, 6, 0.02);
  EXPECT_TRUE(names(check_norm(x, [](const Row& r, double m) { return std::sqrt(variance(r, m) + 3e-4); }),
                    "formula", "as if eps were 0.0003"));
  EXPECT_TRUE(names(check_norm(x, [](const Row& r, double m) { return std::sqrt(variance(r, m)) + 1e-5; }),
                    "formula", "adds eps to the square root"));
  EXPECT_TRUE(
      names(check_norm(x, [](const Row& r, double m) { return std::sqrt(variance(r, m) * 80 / 79 + 1e-5); }),
            "formula", "n - 1"));
}

TEST(Diagnosis, FindsAOnePassVariance) {
  const auto one_pass = [](const Row& row, double) {
    float sum = 0;
    float squares = 0;
    for (const double v : row) {
      sum += static_cast<float>(v);
      squares += static_cast<float>(v * v);
    }
    const auto n = static_cast<float>(row.size());
    return std::sqrt(squares / n - (sum / n) * (sum / n) + 1e-5);
  };
  EXPECT_TRUE(names(check_norm(random_tensor(kFloat, {9, 80}, 7, 1, 300), one_pass), "cancellation",
                    "E[x²] - E[x]²"));
}

TEST(Diagnosis, FindsAOnePassVarianceWhereTheMeanIsSmall) {
  const Tensor x = random_tensor(kFloat, {16, 2048}, 21, 1, 5);
  const Tensor y = by_rows(x, [](Row& row) {
    const Function keep = rounder(kFloat);
    double sum = 0;
    double squares = 0;
    for (const double v : row) {
      sum = keep(sum + v);
      squares = keep(squares + keep(v * v));
    }
    const double mean = sum / 2048;
    for (double& v : row) v = (v - mean) / std::sqrt(squares / 2048 - keep(mean * mean) + 1e-5);
  });
  EXPECT_TRUE(names(check_case("layer_norm", {x}, y, with_attributes({"normalized_shape=2048"})),
                    "cancellation", "that gives all"));
}

TEST(Diagnosis, ATermThatRoundingAbsorbsIsNoWrongFormula) {
  Row values;
  for (int i = 0; i < 100; ++i) values.insert(values.end(), {-70 - i / 10.0, 70 + i / 10.0});
  const Result mish = check_unary("mish", Tensor::of(kFloat, {200}, values), [](double v) {
    return v * std::tanh(std::log(round_to(kFloat, 1 + std::exp(v))));
  });
  EXPECT_TRUE(names(mish, "cancellation", "log(1 + x)"));
  EXPECT_TRUE(has_verdict(mish, Verdict::warn));

  // In bf16, 256 + 1 is 256.
  const Tensor flat = Tensor::of(kBfloat, {2, 259}, Row(518, 0.0));
  const Tensor shares = mapped(flat, kBfloat, [](double) { return 1.0 / 256; });
  EXPECT_TRUE(
      check_case("softmax", {flat}, shares, with_attributes({"dim=-1"})).cause.ends_with("-precision"));
}

TEST(Diagnosis, ZerosAndInfinitiesAloneNameNoOtherFormat) {
  const Result saturated =
      check_unary("sigmoid", random_tensor(kFloat, {300}, 22, 1, -70), [](double) { return 0; });
  const Tensor huge = random_tensor(kFloat, {300}, 23, 1e36, 1e37);
  const Result overflowed = check_case("mul", {huge, mapped(huge, kFloat, [](double) { return 0.5; })},
                                       mapped(huge, kFloat, [](double) { return kInf; }));
  for (const Result& result : {saturated, overflowed}) {
    EXPECT_NE(result.verdict, Verdict::pass);
    EXPECT_FALSE(contains(result.message, "fp16")) << result.message;
  }
}

TEST(Diagnosis, ShowsAFactorThatIsNearlyOne) {
  const Tensor x = random_tensor(DType::fp64, {300}, 24);
  EXPECT_TRUE(names(check_unary("exp", x, [](double v) { return std::exp(v) * (1 + 2e-7); }), "formula",
                    "is 1 + 2e-07 times"));
}

TEST(Diagnosis, FindsOverflows) {
  EXPECT_TRUE(names(check_softmax(
                        random_tensor(kFloat, {5, 70}, 8, 2, 100),
                        [](double x) { return round_to(kFloat, std::exp(x)); }, false),
                    "overflow", "without subtracting the maximum"));
  EXPECT_TRUE(
      names(check_norm(random_tensor(kHalf, {9, 80}, 9, 100),
                       [](const Row& r, double m) { return std::sqrt(variance(r, m, rounder(kHalf))); }),
            "overflow", "each square overflows fp16"));
}

TEST(Diagnosis, FindsAnUnknownApproximationByItsSmoothness) {
  EXPECT_TRUE(names(check_unary("exp", random_tensor(kFloat, {3000}, 10), tabled_exp), "approximation",
                    "smooth function of the input"));
  EXPECT_TRUE(
      names(check_softmax(random_tensor(kFloat, {5, 400}, 11), tabled_exp, true), "approximation", "exp"));
  EXPECT_TRUE(names(check_unary("silu", random_tensor(kFloat, {3000}, 10), gelu), "formula",
                    "GELU in place of SiLU"));
  EXPECT_TRUE(
      names(check_unary("silu", random_tensor(kFloat, {3000}, 10), [](double x) { return x * std::cos(x); }),
            "formula", "another function"));
}

TEST(Diagnosis, FlushToZeroIsAWarning) {
  const Result result = check_unary("exp", random_tensor(kHalf, {600}, 12, 1, -10),
                                    [](double x) { return std::exp(x) < 0x1p-14 ? 0 : std::exp(x); });
  EXPECT_TRUE(names(result, "flush-to-zero", "subnormal fp16 results"));
  EXPECT_TRUE(has_verdict(result, Verdict::warn));
}

TEST(Diagnosis, FindsFlushedPartialSumsButExcusesThemOnlyInTheirOwnOrder) {
  Matmul kernel(kBfloat);
  kernel.a = random_tensor(kBfloat, {21, 403}, 1, 0x1p-126);
  kernel.read = kernel.keep = [](double x) { return std::abs(x) < 0x1p-126 ? 0 : x; };
  EXPECT_TRUE(names(kernel.check(), "flush-to-zero", "partial sums"));
  EXPECT_TRUE(has_verdict(kernel.check(), Verdict::warn));

  kernel.backwards = true;
  Options allowing;
  allowing.threshold_overrides = {"allow_flush_to_zero=1"};
  const Result reordered = check_case("matmul", {kernel.a, kernel.b}, kernel.result(), allowing);
  EXPECT_TRUE(names(reordered, "flush-to-zero", "probably"));
  EXPECT_TRUE(has_verdict(reordered, Verdict::fail));
}

TEST(Diagnosis, APlainMissOfALongReductionDoesNotWaitForMpfr) {
  const auto check_sum = [](Index terms) {
    const Tensor x = random_tensor(kFloat, {terms}, 1);
    return check_case("sum", {x}, Tensor::of(kFloat, {}, {1e4}));
  };
  EXPECT_TRUE(has_verdict(check_sum(50'000), Verdict::fail));
  EXPECT_EQ(check_sum(50'000).reference, "fp64");
  EXPECT_EQ(check_sum(500).reference, "mpfr");
}

TEST(Diagnosis, FindsAScatteredSumIn16Bits) {
  constexpr Index kWidth = 24;
  const Tensor g = random_tensor(kBfloat, {500, kWidth}, 1);
  Shape tokens(g.extent(0));
  Row table(7 * kWidth);
  for (Index i = 0; i < g.size(); ++i) {
    tokens[i / kWidth] = i / kWidth % 7;
    double& sum = table[tokens[i / kWidth] * kWidth + i % kWidth];
    sum = round_to(kBfloat, sum + static_cast<double>(g.at(i)));
  }
  const Tensor gradient = Tensor::of(kBfloat, {7, kWidth}, table);
  EXPECT_TRUE(
      names(check_case("embedding_backward", {g, Tensor::of_indices({500}, tokens), gradient}, gradient),
            "accumulator-precision", "the scattered sum"));
}

TEST(Diagnosis, FindsAnAccumulatorInTheInputsDtypeBySizeThoughTheResultIsWider) {
  Matmul kernel(kBfloat);
  kernel.keep = rounder(kBfloat);
  kernel.backwards = true;
  EXPECT_TRUE(names(check_case("matmul", {kernel.a, kernel.b}, kernel.result().converted(kFloat)),
                    "accumulator-precision", "probably"));
}

TEST(Diagnosis, FindsATruncatingCast) {
  const Tensor x = random_tensor(kFloat, {300}, 13);
  const Tensor y = mapped(x, kHalf, [](double v) { return std::trunc(v / ulp(kHalf, v)) * ulp(kHalf, v); });
  EXPECT_TRUE(
      names(check_case("cast", {x}, y, with_attributes({"dtype=fp16"})), "truncation", "truncates to fp16"));
}

TEST(Diagnosis, FindsRegionsOnAnyNumberOfThreads) {
  const Tensor x = random_tensor(kFloat, {700, 203}, 14);
  const Tensor y = by_rows(x, [](Row& row) {
    std::ranges::transform(row, row.begin(), gelu);
    std::fill(row.begin() + 200, row.end(), 7);
  });
  for (const int threads : {1, 3}) {
    Options options;
    options.threads = threads;
    EXPECT_TRUE(names(check_case("gelu", {x}, y, options), "region", "corners [0, 200] and [699, 202]"));
  }
  EXPECT_TRUE(names(check_case("gelu", {x}, with_element(mapped(x, kFloat, gelu), x.size() - 1, 7)), "region",
                    "the last element"));
}

TEST(Diagnosis, OneSmallErrorThatHappensToComeLastIsNoRegion) {
  for (const Index size : {7, 44, 4000}) {
    const Tensor x = random_tensor(kFloat, {size}, 3);
    const Tensor y = mapped(x, kFloat, [](double v) { return std::exp(v); });
    const Tensor last_off = with_element(y, size - 1, static_cast<double>(y.at(size - 1)) * (1 + 2e-5));
    EXPECT_EQ(check_case("exp", {x}, last_off).cause, size < 100 ? "" : "region");
  }
}

TEST(Diagnosis, SmallErrorsInTheLastOfFewRowsAreNoRegion) {
  const Tensor x = random_tensor(kFloat, {4, 8}, 25);
  Tensor y = by_rows(x, [](Row& row) {
    double total = 0;
    for (double& v : row) total += v = std::exp(v);
    for (double& v : row) v /= total;
  });
  for (const Index i : {28, 30, 31}) y = with_element(y, i, static_cast<double>(y.at(i)) * (1 + 1e-4));
  EXPECT_TRUE(names(check_case("softmax", {x}, y, with_attributes({"dim=-1"})), "", "No known cause fits"));
}

TEST(Diagnosis, NaNAtAnInfiniteInputIsNoLossOfPrecision) {
  for (const std::vector<double>& values : {std::vector{-kInf}, std::vector{-kInf, 1.0}}) {
    const Tensor x = Tensor::of(kFloat, {std::ssize(values)}, values);
    EXPECT_EQ(check_case("gelu", {x}, with_element(mapped(x, kFloat, gelu), 0, kNaN)).cause,
              "special-values");
  }
}

TEST(Diagnosis, FitsAFactorOnlyWhereThereIsOne) {
  const Tensor x = random_tensor(kFloat, {500}, 18);
  EXPECT_TRUE(
      names(check_unary("gelu", x, [](double v) { return gelu(v) / 64; }), "formula", "0.015625 times"));
  const Tensor stale = random_tensor(kBfloat, {500}, 19, 1e-3, 2e-3);
  EXPECT_TRUE(names(check_case("exp", {x.converted(kBfloat)}, stale), "", "No known cause fits"));
}

TEST(Diagnosis, OneGrossElementAmongWholesaleSmallErrorsStillFails) {
  const Tensor x = random_tensor(kHalf, {40000}, 20, 0.1, 2);
  const Tensor y = mapped(x, kHalf, [](double v) { return std::exp(v) + 4 * ulp(kHalf, std::exp(v)); });
  const Result small = check_case("exp", {x}, y);
  EXPECT_TRUE(has_verdict(small, Verdict::warn));
  EXPECT_TRUE(contains(small.message, "40000 of 40000"));
  EXPECT_TRUE(has_verdict(check_case("exp", {x}, with_element(y, 30001, 1)), Verdict::fail));
}

TEST(Diagnosis, TellsWhoMadeTheNaN) {
  const Tensor x = random_tensor(kFloat, {300}, 15);
  const Tensor y = mapped(x, kFloat, gelu);
  EXPECT_TRUE(
      names(check_case("gelu", {x}, with_element(y, 40, kNaN)), "special-values", "from finite inputs"));
  EXPECT_TRUE(
      names(check_case("gelu", {with_element(x, 40, kNaN)}, y), "special-values", "'input' already holds"));
}

TEST(Diagnosis, NamesNoCauseForNoise) {
  std::mt19937 random(16);
  std::normal_distribution<double> noise;
  for (const DType dtype : {kFloat, kHalf, kBfloat}) {
    for (const int ulps : {dtype == kFloat ? 200 : 6, dtype == kFloat ? 3000 : 15, 50000}) {
      const auto spoil = [&](double y) {
        return y * (1 + noise(random) * std::min(ulps * ulp(dtype, 1), 0.5));
      };
      const Matmul kernel(dtype);
      EXPECT_TRUE(names(check_case("matmul", {kernel.a, kernel.b}, mapped(kernel.result(), dtype, spoil)), "",
                        "No known cause fits"));
      EXPECT_TRUE(names(
          check_unary("gelu", random_tensor(dtype, {2000}, 17), [&](double x) { return spoil(gelu(x)); }), "",
          "No known cause fits"));
    }
  }
}

}  // namespace
}  // namespace opcheck::test
