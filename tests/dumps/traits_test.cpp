#include "dumps/traits.hpp"

#include <gtest/gtest.h>

#include "analysis/dataflow.hpp"
#include "ops/masks.hpp"

namespace opcheck {
namespace {

Call call_named(const std::string& name, const std::string& op = "") {
  Call call;
  call.op = find_operator(op);
  call.op_name = op.empty() ? name : op;
  call.is_traced = true;
  call.dump_name = name;
  return call;
}

TEST(Traits, ComeFromTheOperatorAndItsFamily) {
  EXPECT_TRUE(has_trait(call_named("vendor::k7", "bmm"), Trait::matmul));
  EXPECT_TRUE(has_trait(call_named("vendor::k7", "prod"), Trait::reduces));
  EXPECT_TRUE(has_trait(call_named("vendor::k7", "layer_norm"), Trait::unit_variance));
  EXPECT_FALSE(has_trait(call_named("vendor::k7", "batch_norm"), Trait::unit_variance));
  EXPECT_FALSE(has_trait(call_named("Tensor.expand", "expand"), Trait::exponentiates));
}

TEST(Traits, AFrameworksFormStatesItsOwn) {
  for (const auto& [op, trait] : {std::pair<const char*, Trait>("onnx_conv", Trait::convolution),
                                  {"onnx_lrn", Trait::normalises},
                                  {"onnx_integer_conv", Trait::convolution},
                                  {"onnx_group_query_attention", Trait::attention},
                                  {"npu_rms_norm", Trait::normalises},
                                  {"npu_apply_adam_w", Trait::optimizer_step},
                                  {"atb_to_nz", Trait::selects},
                                  {"atb_quantize", Trait::discontinuous}}) {
    const Traits traits = traits_of(call_named("vendor::k7", op));
    EXPECT_TRUE(traits.has(trait) && !traits.has(Trait::guessed)) << op;
  }
}

TEST(Traits, OfAnOperatorAreNeverGuessedFromItsName) {
  for (const Operator& op : all_operators())
    EXPECT_FALSE(has_trait(call_named(op.name, op.name), Trait::guessed)) << op.name;
  EXPECT_FALSE(has_trait(call_named("rotary_embedding", "rotary_embedding"), Trait::gathers));
  EXPECT_FALSE(has_trait(call_named("onnx::DequantizeLinear", "onnx_dequantize"), Trait::product));
}

TEST(Traits, AGradientHasThoseOfItsOperator) {
  const Traits traits = traits_of(call_named("vendor::k7", "softmax_backward_data"));
  EXPECT_TRUE(traits.has(Trait::softmax));
  EXPECT_TRUE(traits.has(Trait::gradient));
}

TEST(Traits, SpellingsOfOneFunctionAgree) {
  for (const char* name : {"aten::add_.Tensor", "Tensor.__iadd__", "Torch.add", "aten::_foreach_add.List"}) {
    EXPECT_EQ(plain_name(call_named(name)), "add");
    EXPECT_TRUE(has_trait(call_named(name), Trait::add)) << name;
  }
  EXPECT_TRUE(has_trait(call_named("Tensor.__rtruediv__", "div"), Trait::reversed));
}

TEST(Traits, AreMarkedWhereTheyAreGuessed) {
  for (const char* name : {"vendor::_tiled_mm", "vendor::fused_moe", "NPU.npu_other_matmul"}) {
    EXPECT_TRUE(has_trait(call_named(name), Trait::product)) << name;
    EXPECT_TRUE(has_trait(call_named(name), Trait::guessed)) << name;
  }
  EXPECT_TRUE(has_trait(call_named("flash_attn::_fwd"), Trait::attention));
  EXPECT_FALSE(has_trait(call_named("Torch.matmul"), Trait::guessed));
  for (const char* name :
       {"aten::lgamma", "aten::cummax", "aten::_upsample_bilinear2d_aa", "vendor::convert"})
    EXPECT_FALSE(has_trait(call_named(name), Trait::product)) << name;
}

TEST(Masks, AreTheLowestOfADtypeOrAPowerOfTen) {
  for (const double x : {-1e4, -9984.0, -65504.0, -1e9, -998244352.0, -3.4028234663852886e38}) {
    EXPECT_TRUE(is_plain_mask_value(x)) << x;
    EXPECT_TRUE(is_mask_value(x)) << x;
  }
  for (const double x : {-10020.0, -2e9, -2e35}) {
    EXPECT_FALSE(is_plain_mask_value(x)) << x;
    EXPECT_TRUE(is_mask_value(x)) << x;
  }
  for (const double x : {0.0, -1000.0, 1e9, -3e4, -1e5, -3e12}) EXPECT_FALSE(is_mask_value(x)) << x;
  EXPECT_TRUE(holds_plain_mask(-1e5, 0));
  EXPECT_TRUE(holds_plain_mask(-65504, 20));
  EXPECT_FALSE(holds_plain_mask(-65504, 65504));
}

TEST(Dataflow, FollowsRecordedProducersOrElseFigures) {
  const auto tensor = [](const char* name, double max) {
    return TracedTensor{
        name, {"", nullptr, std::make_shared<Statistics>(Statistics{DType::fp32, {4}, 0, max, {}, {}})}};
  };
  TracedTensor recorded = tensor("self", 2);
  recorded.producer = "first";
  std::vector<Call> calls(3);
  for (std::size_t i = 0; i < calls.size(); ++i) {
    calls[i].id = std::array{"first", "module", "last"}.at(i);
    calls[i].is_traced = true;
  }
  calls[0].parent = "module";
  calls[0].traced_outputs = {tensor("output.0", 1)};
  calls[1].traced_outputs = {tensor("output.0", 2)};
  calls[2].traced_inputs = {recorded, tensor("other", 2), tensor("weight", 3)};
  const Call *first = calls.data(), *module = &calls[1], *last = &calls[2];
  Dataflow flow({first, module, last});
  flow.match_tensors(listed_fingerprint);
  const std::vector<TracedTensor>& inputs = last->traced_inputs;
  EXPECT_EQ(flow.recorded_producer(inputs[0]).tensor, first->traced_outputs.data());
  EXPECT_EQ(flow.producer(inputs[0]).call, first);
  EXPECT_EQ(flow.producer(inputs[1]).call, module);
  EXPECT_EQ(flow.producer(inputs[2]).call, nullptr);
  EXPECT_TRUE(flow.holds_calls(*module));
  EXPECT_FALSE(flow.holds_calls(*first));
}

TEST(Dataflow, MatchesTensorsWithinEachProcess) {
  const TracedTensor tensor{
      "x", {"", nullptr, std::make_shared<Statistics>(Statistics{DType::fp32, {4}, 0, 1, {}, {}})}};
  std::vector<Call> calls(4);
  std::vector<const Call*> order;
  for (const char* id : {"step0/rank0/a", "step0/rank1/a", "step0/rank0/b", "step1/rank0/b"}) {
    Call& call = calls[order.size()];
    call.id = id;
    call.is_traced = true;
    (call.id.ends_with('a') ? call.traced_outputs : call.traced_inputs).push_back(tensor);
    order.push_back(&call);
  }
  Dataflow flow(order);
  flow.match_tensors(listed_fingerprint);
  EXPECT_EQ(flow.matching_output(calls[1].traced_outputs[0]).call, nullptr);
  EXPECT_EQ(flow.producer(calls[2].traced_inputs[0]).call, order[0]);
  EXPECT_EQ(flow.producer(calls[3].traced_inputs[0]).call, order[0]);
  EXPECT_EQ(flow.matching_tensor(calls[3].traced_inputs[0]).call, order[2]);
}

}  // namespace
}  // namespace opcheck
