#include <cmath>

#include "support.hpp"

namespace opcheck::test {
namespace {

constexpr std::array<DType, 4> kNarrow = {DType::fp16, DType::bf16, DType::fp8_e4m3, DType::fp8_e5m2};

double decoded(DType dtype, std::uint16_t bits) { return static_cast<double>(read_element(dtype, &bits)); }

TEST(DType, BitsMeanWhatTheStandardsSay) {
  EXPECT_EQ(decoded(DType::fp16, 0x7bff), 65504);
  EXPECT_EQ(decoded(DType::fp16, 0x0001), 0x1p-24);
  EXPECT_EQ(decoded(DType::fp16, 0xfc00), -kInf);
  EXPECT_TRUE(std::isnan(decoded(DType::fp16, 0x7c01)));
  EXPECT_EQ(decoded(DType::bf16, 0x4049), 3.140625);
  EXPECT_EQ(decoded(DType::fp8_e4m3, 0x7e), 448);
  EXPECT_EQ(decoded(DType::fp8_e4m3, 0x01), 0x1p-9);
  EXPECT_TRUE(std::isnan(decoded(DType::fp8_e4m3, 0x7f)));
  EXPECT_EQ(decoded(DType::fp8_e5m2, 0x7b), 57344);
  EXPECT_EQ(decoded(DType::fp8_e5m2, 0x7c), kInf);
}

TEST(DType, EveryNarrowValueIsWrittenBackAsItsBits) {
  for (const DType dtype : kNarrow) {
    for (unsigned bits = 0; bits < 1U << (8 * size_of(dtype)); ++bits) {
      const double value = decoded(dtype, bits);
      std::uint16_t written = 0;
      write_element(dtype, &written, value);
      ASSERT_TRUE(std::isnan(value) ? std::isnan(decoded(dtype, written)) : written == bits)
          << name(dtype) << ' ' << bits;
    }
  }
}

TEST(DType, TiesGoToTheEvenNeighbour) {
  for (const DType dtype : kNarrow) {
    for (unsigned bits = 0; decoded(dtype, bits) < format_of(dtype).max; ++bits) {
      const double low = decoded(dtype, bits);
      const double high = decoded(dtype, bits + 1);
      ASSERT_EQ(ulp(dtype, low), high - low);
      ASSERT_EQ(round_to(dtype, (low + high) / 2), bits % 2 == 0 ? low : high);
      ASSERT_EQ(round_to(dtype, std::nextafter((low + high) / 2, kInf)), high);
    }
  }
  EXPECT_EQ(round_to(DType::fp16, 65519.9), 65504);
  EXPECT_EQ(round_to(DType::fp16, 65520), kInf);
}

TEST(DType, PromotionFollowsPyTorch) {
  EXPECT_EQ(promote(DType::fp16, DType::bf16), DType::fp32);
  EXPECT_EQ(promote(DType::int64, DType::fp16), DType::fp16);
  EXPECT_EQ(promote(DType::uint8, DType::int8), DType::int16);
  EXPECT_EQ(promote(DType::boolean, DType::int32), DType::int32);
}

TEST(Tensor, ViewsAndCopiesAgree) {
  const Tensor x = Tensor::of(DType::int16, {2, 3}, {0, 1, 2, 3, 4, 5});
  EXPECT_EQ(x.transposed().reshaped({6}).values(), (std::vector<double>{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(x.sliced(1, 2, 2, -2).values(), (std::vector<double>{2, 0, 5, 3}));
  EXPECT_EQ(x.sliced(1, 1, 1).expanded({2, 2}).values(), (std::vector<double>{1, 1, 4, 4}));
}

TEST(Tensor, ATransposedCopyHasEachElementInItsPlace) {
  const Tensor x = random_tensor(DType::fp32, {2, 3, 150, 7}, 1).sliced(1, 0, 2).transposed();
  const Tensor copy = x.contiguous();
  for (Index i = 0; i < x.size(); ++i) ASSERT_EQ(copy.at(i), x.at(i)) << i;
}

TEST(Tensor, AViewCannotReachOutsideItsStorage) {
  const std::string storage(16, '\0');
  const auto view = [&](const Shape& strides, Index offset) {
    return error_of([&] { Tensor::over(storage, nullptr, DType::fp32, {2, 2}, strides, offset); });
  };
  EXPECT_EQ(view({2, 1}, 0), "no error");
  EXPECT_TRUE(contains(view({2, 1}, 1), "does not fit"));
  EXPECT_TRUE(contains(view({-2, 1}, 1), "does not fit"));
  EXPECT_TRUE(contains(view({INT64_MAX, INT64_MAX}, 2), "does not fit"));
}

}  // namespace
}  // namespace opcheck::test
