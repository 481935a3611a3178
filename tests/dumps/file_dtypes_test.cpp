#include <bit>
#include <cmath>

#include "support.hpp"

namespace opcheck::test {
namespace {

/// bf16 is the upper half of fp32.
Tensor upper_halves(const Tensor& x, DType integers) {
  return mapped(x, integers,
                [](double v) { return std::bit_cast<std::uint32_t>(static_cast<float>(v)) >> 16U; });
}

class FileDtype : public ::testing::Test {
 protected:
  [[nodiscard]] Result checked(const std::string& op, std::vector<std::string> stated) const {
    Options options = with_input(scratch.path());
    options.ops = {op};
    options.file_dtypes = std::move(stated);
    return check(options).results.at(0);
  }

  [[nodiscard]] std::string refusal(const std::string& stated) const {
    return error_of([&] { std::ignore = checked("tanh", {stated}); });
  }

  void save_case(const Tensor& in, const Tensor& out) const {
    scratch.save("input_0.npy", in);
    scratch.save("output_0.npy", out);
  }

  static Tensor tanh_of(const Tensor& in) {
    return mapped(in, in.dtype(), [](double v) { return std::tanh(v); });
  }

  Scratch scratch;
  Tensor x = random_tensor(DType::bf16, {8, 32}, 1);
};

TEST_F(FileDtype, UntypedBytesAreReadOnlyAsStated) {
  // The byte 0x40 is 2 in both formats; 0x38 is 1 in e4m3fn and 0.5 in e5m2.
  save_case(Tensor::of(DType::fp8_e4m3, {2}, {2, 1}), Tensor::of(DType::fp32, {2}, {2, 0.5}));
  const Result unstated = checked("cast", {});
  EXPECT_TRUE(has_verdict(unstated, Verdict::error));
  EXPECT_TRUE(contains(unstated.message, "--file-dtype input_0=fp8_e4m3"));
  const Result right = checked("cast", {"float8_e5m2"});
  EXPECT_TRUE(has_verdict(right, Verdict::pass));
  EXPECT_EQ(right.dtype, "fp32");
  const Result wrong = checked("cast", {"input_0=fp8_e4m3"});
  EXPECT_TRUE(has_verdict(wrong, Verdict::fail));
  EXPECT_TRUE(contains(wrong.rerun, "--file-dtype input_0=fp8_e4m3"));
  EXPECT_TRUE(contains(checked("cast", {"input_0=bf16"}).message, "one byte"));
}

TEST_F(FileDtype, WidenedValuesAreJudgedInTheirOwnDtype) {
  for (const DType dtype : {DType::bf16, DType::fp16, DType::fp8_e4m3}) {
    const Tensor in = x.converted(dtype);
    const std::string stated(name(dtype));
    save_case(in.converted(DType::fp32), tanh_of(in).converted(DType::fp32));
    const Result unstated = checked("tanh", {});
    EXPECT_NE(unstated.verdict, Verdict::pass);
    EXPECT_TRUE(contains(unstated.message, dtype == DType::fp16 ? "--file-dtype fp16" : "--file-dtype bf16"));
    const Result result = checked("tanh", {stated});
    EXPECT_TRUE(has_verdict(result, Verdict::pass));
    EXPECT_EQ(result.dtype, stated);
    scratch.save("output_0.npy", with_element(tanh_of(in), 5, 3).converted(DType::fp32));
    EXPECT_TRUE(has_verdict(checked("tanh", {stated}), Verdict::fail));
  }
}

TEST_F(FileDtype, AFaultyFp32KernelGetsNoHint) {
  const Tensor in = random_tensor(DType::fp32, {8, 32}, 2);
  save_case(in, tanh_of(in).converted(DType::bf16).converted(DType::fp32));
  const Result result = checked("tanh", {});
  EXPECT_TRUE(has_verdict(result, Verdict::fail));
  EXPECT_FALSE(contains(result.message, "--file-dtype"));
}

TEST_F(FileDtype, IntegersHoldTheBits) {
  for (const DType integers : {DType::uint16, DType::int16}) {
    save_case(upper_halves(x, integers), upper_halves(tanh_of(x), integers));
    EXPECT_TRUE(contains(checked("tanh", {}).message, "--file-dtype bf16"));
    EXPECT_TRUE(has_verdict(checked("relu", {}), Verdict::error));
    EXPECT_TRUE(has_verdict(checked("tanh", {"bf16"}), Verdict::pass));
    EXPECT_TRUE(has_verdict(checked("tanh", {"fp16"}), Verdict::fail));
  }
}

TEST_F(FileDtype, NothingIsRounded) {
  save_case(x.converted(DType::fp32), with_element(tanh_of(x).converted(DType::fp32), 33, 1 + 0x1p-10));
  const Result result = checked("tanh", {"bf16"});
  EXPECT_TRUE(has_verdict(result, Verdict::error));
  EXPECT_TRUE(contains(result.message, "element [1, 1] is 1.0009765625"));
  EXPECT_TRUE(contains(result.message, "--file-dtype output_0=fp32"));
  EXPECT_EQ(checked("tanh", {"bf16", "output_0=fp32"}).dtype, "fp32");
}

TEST_F(FileDtype, ADtypeAloneLeavesIndicesAndMasksAsTheyAre) {
  save_case(Tensor::of(DType::int16, {1}, {3}), upper_halves(x.sliced(0, 3, 1), DType::int16));
  scratch.save("input_1.npy", upper_halves(x, DType::int16));
  EXPECT_TRUE(has_verdict(checked("embedding", {"bf16"}), Verdict::pass));

  save_case(Tensor::of(DType::uint8, {2}, {1, 0}), Tensor::of(DType::fp32, {2}, {2, 7}));
  scratch.save("input_1.npy", Tensor::of(DType::fp32, {2}, {2, 3}));
  scratch.save("input_2.npy", Tensor::of(DType::fp32, {2}, {6, 7}));
  const Result result = checked("where", {"fp8_e4m3"});
  EXPECT_TRUE(has_verdict(result, Verdict::pass));
  EXPECT_EQ(result.dtype, "fp8_e4m3");
}

TEST_F(FileDtype, ANameIsAFileAnArgumentOrAGlob) {
  save_case(x, tanh_of(x).converted(DType::fp32));
  const std::string folder = scratch.path().filename().string();
  for (const std::string& stated :
       std::vector<std::string>{"output_0=bf16", " OUTPUT_0.npy = torch.bfloat16", "out*=bf16",
                                "input=bf16,output_?=bf16", folder + "/*=bf16"})
    EXPECT_TRUE(has_verdict(checked("tanh", {stated}), Verdict::pass)) << stated;
}

TEST_F(FileDtype, MistakesAreRefused) {
  save_case(x, tanh_of(x));
  EXPECT_TRUE(contains(refusal("ouput_0=bf16"), "matches no plain tensor file"));
  EXPECT_TRUE(contains(refusal("fp8_e5m2"), "applies to no plain tensor file"));
  EXPECT_TRUE(contains(refusal("bf61"), "Did you mean 'bf16'?"));
  EXPECT_TRUE(contains(refusal("fp8"), "several kinds"));
  EXPECT_TRUE(contains(refusal("int32"), "say which files"));
  EXPECT_TRUE(contains(refusal("bf16,fp16"), "the same files"));
  EXPECT_TRUE(contains(refusal("input_0="), "NAME=DTYPE"));
  for (const char* lacking : {"float8_e4m3b11fnuz", "input_0=nf4", "uint2", "float8_e4m3"})
    EXPECT_TRUE(contains(refusal(lacking), "does not have the dtype")) << lacking;
}

TEST_F(FileDtype, AnIndexThatRecordsTheDtypeNeedsNoOption) {
  scratch.save("dump_tensor_data/x.npy", Tensor::of(DType::fp8_e4m3, {2}, {2, -1}));
  scratch.save("dump_tensor_data/y.npy", Tensor::of(DType::fp8_e4m3, {2}, {2, 0}));
  scratch.write("dump.json", R"({"task": "tensor", "level": "L1", "data": {"Functional.relu.0.forward": {
    "input_args": [{"type": "torch.Tensor", "dtype": "torch.float8_e4m3fn", "shape": [2], "data_name": "x.npy"}],
    "input_kwargs": {},
    "output": [{"type": "torch.Tensor", "dtype": "torch.float8_e4m3fn", "shape": [2], "data_name": "y.npy"}]}}})");
  EXPECT_TRUE(has_verdict(checked("relu", {}), Verdict::pass));
}

}  // namespace
}  // namespace opcheck::test
