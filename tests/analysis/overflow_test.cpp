#include <fmt/core.h>

#include "base/text.hpp"
#include "report/overflow/views.hpp"
#include "support.hpp"

namespace opcheck::overflow {
namespace {

using namespace test;  // NOLINT(google-build-using-namespace)

Findings of_plain_case(const std::string& op, const Tensor& input, const Tensor& output) {
  const Scratch scratch;
  scratch.save("input_0.npy", input);
  scratch.save("output_0.npy", output);
  Options options = with_input(scratch.path());
  options.ops = {op};
  return find_overflow(options);
}

std::string tensor(std::string_view min, std::string_view max) {
  return fmt::format(
      R"({{"dtype": "torch.float16", "shape": [4, 4], "Min": {}, "Max": {}, "Norm": Infinity}})", min, max);
}

std::string index_of(std::string_view entry, const std::string& inputs, const std::string& output) {
  return fmt::format(R"({{"data": {{"{}": {{"input_args": [{}], "output": [{}]}}}}}})", entry, inputs,
                     output);
}

TEST(Overflow, TheReferenceTellsAKernelsFaultFromTheRange) {
  const Tensor x = Tensor::of(DType::fp16, {2}, {1, 12});
  const Tensor infinite = Tensor::of(DType::fp16, {2}, {1, kInf});
  const Findings kernel = of_plain_case("softplus", x, infinite);
  EXPECT_EQ(kernel.outbreaks.at(0).fault, Fault::kernel);
  EXPECT_EQ(kernel.outbreaks[0].culprit->element, Shape{1});
  EXPECT_EQ(of_plain_case("exp", x, infinite).outbreaks.at(0).fault, Fault::range);
}

TEST(Overflow, StatisticsBoundAProduct) {
  const auto fault = [](std::string_view largest) {
    const Scratch scratch;
    const std::string operand = tensor("-1", largest);
    const Findings findings = find_overflow(with_input(scratch.write(
        "dump.json",
        index_of("Torch.matmul.0.forward", fmt::format("{0}, {0}", operand), tensor("0", "Infinity")))));
    return std::pair(findings.outbreaks.at(0).fault, findings.outbreaks[0].proven);
  };
  EXPECT_EQ(fault("100"), std::pair(Fault::kernel, true));
  EXPECT_EQ(fault("200"), std::pair(Fault::unknown, false));
  EXPECT_EQ(fault("300"), std::pair(Fault::range, false));
}

TEST(Overflow, NeverCallsCleanWhatItCannotSee) {
  const Scratch scratch;
  const std::string blank = tensor("null", "null");
  const fs::path index = scratch.write("dump.json", index_of("Torch.exp.0.forward", blank, blank));
  EXPECT_TRUE(contains(error_of([&] { find_overflow(with_input(index)); }), "none of its 1 calls shows"));
  scratch.write("dump.json", index_of("Torch.exp.0.forward", tensor("0", "1"), blank));
  EXPECT_TRUE(contains(overflow_text(find_overflow(with_input(index)), {}), "the rest is unknown"));

  const fs::path demo = scratch.copy_demo();
  EXPECT_EQ(find_overflow(with_input(demo)).exit_status(), 0);
  fs::remove(demo / "dump_tensor_data/1.pt");
  EXPECT_EQ(find_overflow(with_input(demo)).exit_status(), 3);
}

}  // namespace
}  // namespace opcheck::overflow
