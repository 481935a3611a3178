#include "dumps/spellings.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

Report check_folder(const Scratch& scratch, const std::string& op,
                    const std::vector<std::string>& attributes = {}) {
  Options options = with_attributes(attributes);
  options.input = scratch.path();
  if (!op.empty()) options.ops = {op};
  return check(options);
}

TEST(Spellings, EveryFrameworksNameIsUnderstood) {
  for (const char* typed :
       {"GELU", "torch.nn.functional.gelu", "aten::gelu_", "GELUActivation", "aclnnGelu", "tf.nn.gelu"}) {
    EXPECT_EQ(find_typed_name(typed).at(0)->op->name, "gelu") << typed;
  }
  EXPECT_EQ(find_typed_name("aten.add.Tensor").at(0)->op->name, "add");
  EXPECT_EQ(find_typed_name("LayerNormalization").at(0)->op->name, "layer_norm");
  EXPECT_EQ(find_typed_name("RmsNormOperation").at(0)->op->name, "rms_norm");
  EXPECT_GE(find_typed_name("Conv").size(), 2U);
  EXPECT_TRUE(contains(error_of([] { find_typed_name("sofmax"); }), "Did you mean 'softmax'?"));
}

TEST(PlainFolder, EachSubfolderIsACallAndOneWithoutOutputIsReplayed) {
  const Scratch scratch;
  const Tensor x = Tensor::of(DType::fp32, {2}, {4, 9});
  for (const char* file :
       {"case10/input_0.npy", "case2/input.npy", "case3/input_0.npy", "case10/output_0.npy"})
    scratch.save(file, x);
  scratch.save("case2/output.npy", Tensor::of(DType::fp32, {2}, {2, 3}));
  std::string seen;
  for (const Result& r : check_folder(scratch, "sqrt").results)
    seen += r.id + " " + r.backend + " " + std::string(to_string(r.verdict)) + ", ";
  EXPECT_EQ(seen, "case2 captured pass, case3 onednn pass, case10 captured fail, ");
}

TEST(PlainFolder, InputsMayBeNamedLeftOutOrInAnyFormat) {
  const Scratch scratch;
  fs::copy(source_path("tests/fixtures/tensors/strided.pt"), scratch.path() / "input_0.pt");
  scratch.save("bias.npy", Tensor::of(DType::fp32, {3}, {1, 1, 1}));
  scratch.save("output_0.npy", Tensor::of(DType::fp32, {2, 3}, {0, 1, 2, 0, 1, 2}));
  EXPECT_TRUE(has_verdict(check_folder(scratch, "LayerNorm", {"epsilon=0.33333333333"}).results.at(0),
                          Verdict::pass));
}

TEST(PlainFolder, MistakesNameTheRemedy) {
  const Scratch scratch;
  EXPECT_TRUE(contains(error_of([&] { check_folder(scratch, "mul"); }), "input_0.npy"));
  const Tensor x = Tensor::scalar(DType::fp32, 1);
  scratch.save("input_0.npy", x);
  EXPECT_TRUE(contains(error_of([&] { check_folder(scratch, ""); }), "--op"));
  EXPECT_TRUE(contains(error_of([&] { check_folder(scratch, "gelu", {"aproximate=tanh"}); }),
                       "Did you mean 'approximate'?"));
  EXPECT_TRUE(contains(check_folder(scratch, "mul").results.at(0).message,
                       "Add input_1.npy, or give --attr other=NUMBER"));
  scratch.save("ouput_0.npy", x);
  EXPECT_TRUE(
      contains(check_folder(scratch, "exp").results.at(0).message, "ouput_0.npy: it is no argument of exp"));
}

}  // namespace
}  // namespace opcheck::test
