#include "support.hpp"

namespace opcheck::test {
namespace {

Result replayed(const std::string& backend, const std::string& op, const std::vector<Tensor>& inputs) {
  Options options;
  options.backends = {backend};
  return check_case(op, inputs, std::nullopt, options);
}

TEST(Backends, Fp32KernelsPassAndSayWhatRan) {
  const Tensor x = random_tensor(DType::fp32, {2, 4, 9, 9}, 1);
  const Tensor w = random_tensor(DType::fp32, {9, 9}, 2);
  const std::vector<std::pair<std::string, std::vector<Tensor>>> calls = {
      {"gelu", {x}},    {"add", {x, w}},     {"linear", {x, w}},  {"matmul", {w, x}}, {"conv2d", {x, x}},
      {"softmax", {x}}, {"layer_norm", {x}}, {"batch_norm", {x}}, {"mean", {x}}};
  for (const char* backend : {"onednn", "eigen"}) {
    for (const auto& [op, inputs] : calls) {
      const Result result = replayed(backend, op, inputs);
      EXPECT_TRUE(has_verdict(result, Verdict::pass)) << backend << ' ' << op;
      EXPECT_NE(result.implementation, "");
    }
  }
}

TEST(Backends, OneDnnsConvolutionsMayBePlannedOnManyThreads) {
  Options options = with_input(source_path("cases/full"));
  options.backends = {"onednn"};
  options.ids = {"conv?d.padded.*.c=9.*", "conv?d.padded.*.c=17.*"};
  options.threads = 8;
  const Report report = check(options);
  ASSERT_GT(report.results.size(), 50U);
  for (const Result& result : report.results)
    EXPECT_TRUE(result.verdict == Verdict::skip || has_verdict(result, Verdict::pass)) << result.id;
}

TEST(Backends, Eigens16BitProductsAreFlaggedBecauseTheyAreNotWidened) {
  for (const DType dtype : {DType::fp16, DType::bf16}) {
    const Result result =
        replayed("eigen", "matmul", {random_tensor(dtype, {32, 512}, 3), random_tensor(dtype, {512, 32}, 4)});
    EXPECT_EQ(result.dtype, name(dtype));
    EXPECT_TRUE(has_verdict(result, Verdict::fail));
  }
}

TEST(Backends, WhatALibraryLacksIsDeclined) {
  for (const char* backend : {"onednn", "eigen"}) {
    const Result result = replayed(backend, "gelu", {Tensor::scalar(DType::fp64, 1)});
    EXPECT_TRUE(has_verdict(result, Verdict::skip));
    EXPECT_EQ(result.message, backend + std::string(": no fp64 kernels"));
  }
}

}  // namespace
}  // namespace opcheck::test
