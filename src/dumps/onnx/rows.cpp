// Products, reductions, rankings, norms, losses and attention.

#include "base/errors.hpp"
#include "dumps/onnx/binding.hpp"

namespace opcheck::onnx {
namespace {

TensorSource factor(Binding& b, int position, const std::string& transposing) {
  return b.flag(transposing) ? transposed(b.input(position)) : b.input(position);
}

void gemm(Binding& b) {
  b.ignore("broadcast");
  const double alpha = b.real("alpha", 1);
  const double beta = b.real("beta", 1);
  if (!is_float(b.dtype()) && (alpha != 1 || beta != 1))
    decline("ONNX does not say how scaled integers are rounded");
  const TensorSource left = factor(b, 0, "transA");
  const TensorSource right = factor(b, 1, "transB");
  if (b.rank(0) != 2 || b.rank(1) != 2) reject("Gemm takes matrices");
  if (b.given("activation") || (!b.has(2) && alpha != 1)) {
    b.use("onnx_matmul", "input other bias", "addmm").bind("input", left).bind("other", right);
    b.set("scale", alpha).set("bias_scale", beta).set("activation", b.text("activation", "none"));
    b.set("alpha", b.real("activation_alpha", 0)).set("beta", b.real("activation_beta", 0));
  } else if (alpha == 1 && (!b.has(2) || (beta == 1 && b.shape(2) == Shape{shape_of(right)[1]}))) {
    b.use("linear", "input weight bias").bind("input", left).bind("weight", transposed(right));
  } else {
    b.use("addmm", "mat1 mat2 input")
        .bind("mat1", left)
        .bind("mat2", right)
        .set("alpha", alpha)
        .set("beta", beta);
  }
}

void fused_matmul(Binding& b) {
  if (b.flag("transBatchA") || b.flag("transBatchB")) decline("transposed batch axes are not supported");
  const double alpha = b.real("alpha", 1);
  alpha == 1 ? b.use("matmul", "") : b.use("onnx_matmul", "", "matmul").set("scale", alpha);
  b.bind("input", factor(b, 0, "transA")).bind("other", factor(b, 1, "transB"));
}

void quantized_matmul(Binding& b) {
  b.use("onnx_integer_matmul",
        "input input_scale input_zero_point weight weight_scale weight_zero_point scale zero_point");
  b.set("dtype", std::string(name(b.dtype(7))));
}

void matmul_to_float(Binding& b) {
  b.use("onnx_integer_matmul",
        "input weight input_scale weight_scale input_zero_point weight_zero_point addend");
  b.set("dtype", std::string(name(b.dtype(2))));
}

/// Binds the input and the axes. Where nothing is to be reduced, each element is a set of its own.
void reduce_axes(Binding& b) {
  const Shape axes = b.integers("axes", 1);
  const bool keeps = b.flag("keepdims", true);
  if (b.flag("noop_with_empty_axes") && axes.empty()) {
    Shape shape = b.shape();
    shape.push_back(1);
    b.bind("input", reshaped(b.input(0), shape)).set("dim", Index{-1});
  } else {
    b.set("dim", axes.empty() ? Attribute() : axes).set("keepdim", keeps);
  }
}

enum class Integers : unsigned char { exact, unspecified };

Bind reduction(const std::string& op, const Attributes& attributes = {},
               Integers integers = Integers::exact) {
  return [=](Binding& b) {
    if (!is_float(b.dtype()) && integers == Integers::unspecified)
      decline("ONNX does not say how this reduction of integers is rounded");
    b.use(op);
    for (const auto& [name, value] : attributes) b.set(name, value);
    reduce_axes(b);
  };
}

void reduce_mean(Binding& b) {
  is_float(b.dtype()) ? b.use("mean") : b.use("onnx_reduce", "input", "mean").set("function", "integer_mean");
  reduce_axes(b);
}

void cumsum(Binding& b) {
  const bool exclusive = b.flag("exclusive");
  const bool reverse = b.flag("reverse");
  exclusive || reverse
      ? b.use("onnx_cumsum", "input", "cumsum").set("exclusive", exclusive).set("reverse", reverse)
      : b.use("cumsum");
  b.set("dim", b.number_at(1));
}

Bind arg_extreme(bool largest) {
  return [largest](Binding& b) {
    b.use("onnx_arg_extreme", "input", largest ? "argmax" : "argmin").set("largest", largest);
    b.set("dim", b.integer("axis", 0)).set("keepdim", b.flag("keepdims", true));
    b.set("select_last_index", b.flag("select_last_index"));
  };
}

void topk(Binding& b) {
  b.flag("sorted", true) ? b.use("onnx_topk", "input", "topk") : b.use("topk").set("sorted", false);
  b.set("k", b.has(1) ? b.number_at(1) : b.integer("k")).set("dim", b.integer("axis", -1));
  b.set("largest", b.flag("largest", true));
}

/// Before opset 13, a row spans "axis" and all later axes.
Bind over_rows(const std::string& op) {
  return [op](Binding& b) {
    const Shape shape = b.shape();
    const int axis = normalize_axis(b.integer("axis", b.opset() < 13 && b.rank() > 1 ? 1 : -1), b.rank());
    b.use(op).set("dim", axis);
    if (b.opset() >= 13 || axis >= b.rank() - 1) return;
    Shape rows(shape.begin(), shape.begin() + axis);
    rows.push_back(element_count(std::span(shape).subspan(axis)));
    b.bind("input", reshaped(b.input(0), rows)).reshape_output(shape, rows);
  };
}

double epsilon(Binding& b, float otherwise = 1e-5F) {
  b.ignore("stash_type");
  return b.real("epsilon", otherwise);
}

Bind layer_norm(bool centred) {
  return [centred](Binding& b) {
    const std::string general = centred ? "layer_norm" : "rms_norm";
    const int axis = normalize_axis(b.integer("axis", -1), b.rank());
    Shape span = b.shape();
    span.erase(span.begin(), span.begin() + axis);
    const char* inputs = centred ? "input weight bias" : "input weight";
    b.set("eps", epsilon(b));
    if (b.has_one_output() && b.shape(1) == span && (!b.has(2) || b.shape(2) == span) &&
        b.dtype() == b.dtype(1)) {
      b.use(general, inputs).set("normalized_shape", span);
      return;
    }
    b.use("onnx_layer_norm", inputs, general).set("dim", axis).set("centred", centred);
    if (centred) return;
    Shape results = b.results();  // Its second output is the inverse deviation
    for (Index& position : results) position *= 2;
    b.set("results", results);
  };
}

Bind skip_layer_norm(bool centred) {
  return [centred](Binding& b) {
    b.use("onnx_layer_norm", centred ? "input skip weight bias skip_bias" : "input skip weight skip_bias",
          centred ? "layer_norm" : "rms_norm");
    b.set("eps", epsilon(b, 1e-12F)).set("centred", centred);
  };
}

void batch_norm(Binding& b) {
  if (!b.flag("spatial", true)) decline("statistics for each position are not supported");
  const bool training = b.opset() < 7 ? !b.flag("is_test") : b.flag("training_mode") || !b.has_one_output();
  if (training && b.opset() < 14) decline("training mode before opset 14 is not supported");
  b.use(training ? "onnx_batch_norm" : "batch_norm", "input weight bias running_mean running_var",
        "batch_norm");
  const double momentum = b.real("momentum", 0.9F);
  b.set("eps", epsilon(b)).set("momentum", training ? momentum : Attribute());
}

/// In opset 18, the weight and bias have an element for each group.
void group_norm(Binding& b) {
  const Index groups = b.integer("num_groups");
  b.use("group_norm", "input weight bias").set("num_groups", groups).set("eps", epsilon(b));
  if (b.opset() >= 21 || b.rank() < 2 || groups < 1 || b.shape()[1] % groups != 0) return;
  const Index channels = b.shape()[1];
  const auto by_channel = [=](const Tensor& x) {
    return x.reshaped({groups, 1}).expanded({groups, channels / groups}).reshaped({channels});
  };
  b.bind("weight", viewed(b.input(1), {channels}, by_channel))
      .bind("bias", viewed(b.input(2), {channels}, by_channel));
}

/// The least epsilon makes a row of zeros stay zero.
void lp_norm(Binding& b) {
  b.use("normalize").set("p", b.integer("p", 2)).set("dim", b.integer("axis", -1));
  b.set("eps", info(b.dtype() == DType::fp64 ? DType::fp64 : DType::fp32).min_normal);
}

void local_response_norm(Binding& b) {
  b.use("onnx_lrn").set("size", b.integer("size")).set("alpha", b.real("alpha", 1e-4F));
  b.set("beta", b.real("beta", 0.75)).set("bias", b.real("bias", 1));
}

Bind loss(const std::string& op) {
  return [op](Binding& b) {
    b.use(b.has_one_output() ? op : fmt::format("onnx_{}", op), "input target weight", op);
    b.set("reduction", b.text("reduction", "mean")).set("ignore_index", b.integer("ignore_index", -100));
  };
}

/// The general operator's budget is that of a fused kernel, which ONNX does not ask of 16-bit data.
bool is_plain_attention(Binding& b) {
  const bool whole_mask =
      !b.has(3) || (b.rank(3) > 0 && b.rank(1) == 4 && b.shape(3).back() == b.shape(1)[2] &&
                    (b.dtype(3) == DType::boolean || is_float(b.dtype(3))));
  return b.rank() == 4 && b.has_one_output() && whole_mask && !b.has(4) && !b.has(5) && !b.has(6) &&
         b.real("softcap", 0) == 0 && !b.given("softmax_precision") && !is_16_bit_float(b.dtype());
}

void attention(Binding& b) {
  const std::string general = "scaled_dot_product_attention";
  b.set("is_causal", b.flag("is_causal")).set("scale", b.given("scale") ? b.real("scale") : Attribute());
  if (is_plain_attention(b)) {
    for (const char* name : {"q_num_heads", "kv_num_heads", "qk_matmul_output_mode"}) b.ignore(name);
    b.use(general, "query key value attn_mask").set("enable_gqa", b.shape(0)[1] != b.shape(1).at(1));
    return;
  }
  if (b.has(6) && b.flag("is_causal"))
    decline("ONNX's versions disagree on where a causal mask starts beside nonpad_kv_seqlen");
  b.use("onnx_attention", "query key value attn_mask past_key past_value key_lengths", general);
  for (const char* name : {"q_num_heads", "kv_num_heads", "qk_matmul_output_mode"})
    b.set(name, b.integer(name, 0));
  b.set("softcap", b.real("softcap", 0)).set("softmax_precision", b.dtype_named("softmax_precision"));
}

void rotary_embedding(Binding& b) {
  b.use("onnx_rotary_embedding", "input cos sin position_ids", "rotary_embedding");
  b.set("interleaved", b.flag("interleaved")).set("rotary_dim", b.integer("rotary_embedding_dim", 0));
  b.set("num_heads", b.integer("num_heads", 0));
}

}  // namespace

Table row_nodes() {
  const auto own = [](const char* function) { return Attributes{{"function", function}}; };
  return {
      {"MatMul", plain("matmul", "input other")},
      {"Gemm", gemm},
      {"Einsum",
       [](Binding& b) { b.use("einsum", "").bind_all("operands").set("equation", b.text("equation", "")); }},
      {"MatMulInteger", plain("onnx_integer_matmul", "input weight input_zero_point weight_zero_point")},
      {"QLinearMatMul", quantized_matmul},
      {"ReduceSum", reduction("sum")},
      {"ReduceMean", reduce_mean},
      {"ReduceMax", reduction("amax")},
      {"ReduceMin", reduction("amin")},
      {"ReduceL1", reduction("norm", {{"p", Index{1}}})},
      {"ReduceL2", reduction("norm", {}, Integers::unspecified)},
      {"ReduceLogSumExp", reduction("logsumexp", {}, Integers::unspecified)},
      {"ReduceLogSum", reduction("onnx_reduce", own("log_sum"), Integers::unspecified)},
      {"ReduceSumSquare", reduction("onnx_reduce", own("sum_square"))},
      {"ReduceProd", reduction("prod")},
      {"CumSum", cumsum},
      {"ArgMax", arg_extreme(true)},
      {"ArgMin", arg_extreme(false)},
      {"TopK", topk},
      {"Softmax", over_rows("softmax")},
      {"LogSoftmax", over_rows("log_softmax")},
      {"Hardmax", over_rows("onnx_hardmax")},
      {"LayerNormalization", layer_norm(true)},
      {"RMSNormalization", layer_norm(false)},
      {"SimplifiedLayerNormalization", layer_norm(false)},
      {"BatchNormalization", batch_norm},
      {"InstanceNormalization",
       [](Binding& b) { b.use("instance_norm", "input weight bias").set("eps", epsilon(b)); }},
      {"GroupNormalization", group_norm},
      {"LpNormalization", lp_norm},
      {"LRN", local_response_norm},
      {"NegativeLogLikelihoodLoss", loss("nll_loss")},
      {"SoftmaxCrossEntropyLoss", loss("cross_entropy")},
      {"Attention", attention},
      {"RotaryEmbedding", rotary_embedding},
      {"ms:DynamicQuantizeMatMul",
       plain("onnx_dynamic_matmul", "input weight weight_scale weight_zero_point addend")},
      {"ms:FusedGemm", gemm},
      {"ms:FusedMatMul", fused_matmul},
      {"ms:MatMulIntegerToFloat", matmul_to_float},
      {"ms:SkipLayerNormalization", skip_layer_norm(true)},
      {"ms:SkipSimplifiedLayerNormalization", skip_layer_norm(false)},
  };
}

}  // namespace opcheck::onnx
