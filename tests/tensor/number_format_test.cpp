// Formats that no dtype has yet. The values are those of the OCP Microscaling specification (e2m1 and e8m0),
// of ONNX's description of float8 (e4m3fnuz), and of ml_dtypes' conversions.

#include "tensor/number_format.hpp"

#include <cfloat>
#include <cmath>

#include "support.hpp"

namespace opcheck::test {
namespace {

constexpr Format kE2M1 = float_format(4, 2, 1, 1, Specials::none);
constexpr Format kE4M3Fnuz = float_format(8, 4, 3, 8, Specials::fnuz);
constexpr Format kE8M0 = float_format(8, 8, 0, 127, Specials::fn);

TEST(NumberFormat, E2M1HasSixteenNumbersAndSaturates) {
  const std::array<double, 8> values = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (std::size_t code = 0; code < values.size(); ++code) {
    EXPECT_EQ(decode_float(kE2M1, code), values.at(code));
    EXPECT_EQ(decode_float(kE2M1, code + 8), -values.at(code));
  }
  for (const auto& [x, rounded] : std::vector<std::pair<double, double>>{
           {0.25, 0}, {0.75, 1}, {1.25, 1}, {2.5, 2}, {3.5, 4}, {5, 4}, {7, 6}, {100, 6}, {-kInf, -6}})
    EXPECT_EQ(round_to(kE2M1, x), rounded) << x;
  EXPECT_EQ(encode_float(kE2M1, round_to(kE2M1, -0.1)), 8U);
}

TEST(NumberFormat, E4M3FnuzHasOneZeroAndOneNaN) {
  EXPECT_EQ(decode_float(kE4M3Fnuz, 0x01), 0x1p-10);
  EXPECT_EQ(decode_float(kE4M3Fnuz, 0x08), 0x1p-7);
  EXPECT_EQ(decode_float(kE4M3Fnuz, 0x41), 1.125);
  EXPECT_EQ(decode_float(kE4M3Fnuz, 0xff), -240);
  EXPECT_TRUE(std::isnan(decode_float(kE4M3Fnuz, 0x80)));
  for (const auto& [x, code] : std::vector<std::pair<double, unsigned>>{
           {-1e-9, 0}, {0x1.8p-10, 2}, {0.1, 37}, {17, 96}, {19, 98}, {247.9, 127}, {248, 128}, {kInf, 128}})
    EXPECT_EQ(encode_float(kE4M3Fnuz, round_to(kE4M3Fnuz, x)), code) << x;
}

TEST(NumberFormat, E8M0HasOnlyPowersOfTwo) {
  for (int code = 0; code < 255; ++code) EXPECT_EQ(decode_float(kE8M0, code), std::ldexp(1.0, code - 127));
  EXPECT_TRUE(std::isnan(decode_float(kE8M0, 255)));
  for (const auto& [x, code] : std::vector<std::pair<double, unsigned>>{
           {0, 255}, {-1, 255}, {0x1p-140, 0}, {1.49, 127}, {1.5, 128}, {0x1.7p127, 254}, {0x1.8p127, 255}})
    EXPECT_EQ(encode_float(kE8M0, round_to(kE8M0, x)), code) << x;
}

TEST(NumberFormat, EveryCodeIsEncodedAgainAndIsOneUlpFromTheNext) {
  for (const Format& format : {kE2M1, kE4M3Fnuz, kE8M0}) {
    for (std::uint64_t code = 0; code < 1U << format.bits; ++code) {
      const double value = decode_float(format, code);
      ASSERT_EQ(encode_float(format, round_to(format, value)), code);
      if (code >= largest_finite_code(format)) continue;
      ASSERT_EQ(value + ulp(format, value), decode_float(format, code + 1));
    }
  }
}

TEST(NumberFormat, TheDerivedLimitsAreTheStandardOnes) {
  const auto limits = [](const Format& format) {
    return std::array{format.lowest, format.min_normal, format.max};
  };
  using Three = std::array<double, 3>;
  EXPECT_EQ(limits(kE2M1), (Three{-6, 1, 6}));
  EXPECT_EQ(limits(kE4M3Fnuz), (Three{-240, 0x1p-7, 240}));
  EXPECT_EQ(limits(kE8M0), (Three{0x1p-127, 0x1p-127, 0x1p127}));
  EXPECT_EQ(limits(format_of(DType::fp64)), (Three{-DBL_MAX, DBL_MIN, DBL_MAX}));
  EXPECT_EQ(limits(format_of(DType::fp32)), (Three{-FLT_MAX, FLT_MIN, FLT_MAX}));
  EXPECT_EQ(limits(format_of(DType::bf16)), (Three{-0x1.fep127, FLT_MIN, 0x1.fep127}));
  EXPECT_EQ(limits(format_of(DType::int32)), (Three{INT32_MIN, 1, INT32_MAX}));
  EXPECT_EQ(limits(format_of(DType::uint64)), (Three{0, 1, 0x1p64}));
  EXPECT_EQ(limits(format_of(DType::boolean)), (Three{0, 1, 1}));
}

}  // namespace
}  // namespace opcheck::test
