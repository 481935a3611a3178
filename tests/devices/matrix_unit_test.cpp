#include "devices/matrix_unit.hpp"

#include <cmath>

#include "devices/profile.hpp"
#include "dumps/dump.hpp"
#include "judge/libraries/stock_losses.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

using Terms = std::vector<double>;

double dot_on(const std::string& profile, DType dtype, Terms a, Terms b, double start = 0) {
  b.resize(a.size(), 1);
  multiply_add(find_profile(profile)->units_for(dtype).at(0), dtype, dtype,
               {&start, a.data(), b.data(), true, 1, 1, std::ssize(a)});
  return start;
}

// The expected values below follow by hand from the steps in docs/devices.md.

TEST(MatrixUnit, EachGenerationKeepsOneMoreBitBelowTheLargestTerm) {
  const auto sum_of_four = [](const char* profile, double term) {
    return dot_on(profile, DType::fp16, Terms(4, term * 0x1p12), Terms(4, 0x1p-12), 1) - 1;
  };
  EXPECT_EQ(sum_of_four("volta", 0x1p-23), 0x1p-21);
  EXPECT_EQ(sum_of_four("volta", 0x1p-24), 0);
  EXPECT_EQ(sum_of_four("ampere", 0x1p-24), 0x1p-22);
  EXPECT_EQ(sum_of_four("ampere", 0x1p-25), 0);
  EXPECT_EQ(sum_of_four("hopper", 0x1p-25), 0x1p-23);
}

TEST(MatrixUnit, AProductIsNotNormalisedBeforeItSetsTheGrid) {
  // 1.5·1.5 and 2.25·1 are equal, but only the second has the exponent of 2.
  const Terms small(2, 0x1p-12);
  EXPECT_EQ(dot_on("volta", DType::fp16, {1.5, 0x1p-11, 0x1p-11}, {1.5, small[0], small[1]}), 2.25 + 0x1p-22);
  EXPECT_EQ(dot_on("volta", DType::fp16, {2.25, 0x1p-11, 0x1p-11}, {1, small[0], small[1]}), 2.25);
}

TEST(MatrixUnit, NvidiaTruncatesTheResultAndAmdRoundsIt) {
  const Terms terms{1, 0x1p-23, 0x1p-24};
  EXPECT_EQ(dot_on("hopper", DType::bf16, terms, {}), 1 + 0x1p-23);
  EXPECT_EQ(dot_on("hopper", DType::bf16, terms, Terms(3, -1)), -1 - 0x1p-23);
  EXPECT_EQ(dot_on("cdna3", DType::bf16, terms, {}), 1 + 0x1p-22);
}

TEST(MatrixUnit, Cdna3AlignsTheSumDownward) {
  EXPECT_EQ(dot_on("cdna3", DType::bf16, {1, -1}, {}, 0x1p-30), 0);
  EXPECT_EQ(dot_on("cdna3", DType::bf16, {1, -1}, {}, -0x1p-30), -0x1p-24);
}

TEST(MatrixUnit, Cdna2AddsInPairsAndFlushes) {
  EXPECT_EQ(dot_on("cdna2", DType::bf16, {1, 0x1p-24, 0x1p-24, 0}, {}), 1);
  EXPECT_EQ(dot_on("cdna2", DType::bf16, {1, 0, 0x1p-24, 0x1p-24}, {}), 1 + 0x1p-23);
  EXPECT_EQ(dot_on("cdna2", DType::fp16, {0x1p-15, 0x1p-14}, {}), 0x1p-14);
}

TEST(MatrixUnit, AnFp8SumLosesSmallTermsUntilItIsPromoted) {
  Terms terms(256, 0x1p-6);
  terms[0] = 256;
  EXPECT_EQ(dot_on("hopper", DType::fp8_e4m3, terms, {}), 256 + 128 * 0x1p-6);
  EXPECT_EQ(dot_on("blackwell", DType::fp8_e4m3, terms, {}), 256 + 255 * 0x1p-6);
}

TEST(MatrixUnit, SpecialValuesSpreadAsInIeeeArithmetic) {
  for (const char* profile : {"hopper", "cdna2", "cdna3", "ascend-910b"}) {
    EXPECT_EQ(dot_on(profile, DType::bf16, {1, -kInf}, {}), -kInf) << profile;
    EXPECT_TRUE(std::isnan(dot_on(profile, DType::bf16, {kInf, 1}, {0, 1}))) << profile;
    EXPECT_EQ(dot_on(profile, DType::bf16, {0x1p100}, {0x1p100}), kInf) << profile;
  }
}

/// How many of a set's results, each a·b + c, a unit gives bit for bit.
Index results_given_by(MatrixUnit unit, const Call& call) {
  const Tensor first = call.inputs.at("batch1").load();
  const Terms a = first.values();
  const Terms b = call.inputs.at("batch2").load().values();
  Terms sums = call.inputs.at("input").load().values();
  const Tensor measured = call.outputs.at(0).load();
  const Index terms = first.extent(-1);
  unit.result = measured.dtype();
  Index same = 0;
  for (Index i = 0; i < measured.size(); ++i) {
    multiply_add(unit, first.dtype(), first.dtype(),
                 {&sums[i], &a[i * terms], &b[i * terms], true, 1, 1, terms});
    same += sums[i] == measured.at(i) ? 1 : 0;
  }
  return same;
}

TEST(MatrixUnit, GivesEveryResultThatWasMeasuredOnNvidiaHardware) {
  const fs::path folder = source_path("../shared/devices/measured");
  if (!fs::exists(folder)) GTEST_SKIP() << "the measurements are not here";
  Index sets = 0;
  for (const char* device : {"v100", "a100", "a2", "ada", "h100", "h200", "b200"}) {
    const DeviceProfile& profile = *find_profile(device);
    for (const Call& call : read_dump(folder / device, {}).calls) {
      const DType dtype = call.inputs.at("batch1").load().dtype();
      Index most = 0;
      for (const MatrixUnit& unit : profile.units) {
        if (dtype == DType::fp32 ? unit.id == "tf32" : std::ranges::count(unit.factors, dtype) > 0)
          most = std::max(most, results_given_by(unit, call));
      }
      EXPECT_EQ(most, call.outputs.at(0).load().size()) << device << " " << call.id;
      ++sets;
    }
  }
  EXPECT_EQ(sets, 40);
}

TEST(StockLosses, NameOperatorsThatExist) {
  for (const StockLoss& loss : stock_losses()) {
    for (const std::string& op : loss.operators) EXPECT_NE(find_operator(op), nullptr) << op;
  }
}

}  // namespace
}  // namespace opcheck::test
