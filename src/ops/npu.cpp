// torch_npu's fused operators, where they are more than a spelling of another.

#include <cmath>

#include "base/errors.hpp"
#include "ops/attention.hpp"
#include "ops/families.hpp"
#include "ops/normalization.hpp"
#include "ops/shapes.hpp"

namespace opcheck {
namespace {

/// One of npu_fusion_attention's layouts, against [batch, head, token, width].
class HeadLayout {
 public:
  explicit HeadLayout(const Arguments& a) : name_(a.text("input_layout")) {
    if (name_ != "bsh" && name_ != "sbh" && name_ != "bsnd" && name_ != "bnsd")
      decline("the layout {} is not supported", name_);
    if (name_ != "bnsd") order_ = name_ == "sbh" ? std::vector{1, 2, 0, 3} : std::vector{0, 2, 1, 3};
    if (a.tensor("query").rank() != std::ssize(name_))
      reject("a query of shape {} is not in the layout {}", to_string(a.tensor("query").shape()), name_);
  }

  [[nodiscard]] Tensor by_head(const Tensor& x, Index heads) const {
    if (x.rank() != std::ssize(name_) || heads < 1)
      reject("the shape {} is not in the layout {}", to_string(x.shape()), name_);
    return (x.rank() == 3 ? x.reshaped({x.extent(0), x.extent(1), heads, x.extent(2) / heads}) : x)
        .permuted(order_);
  }

  /// `output`, of the shape [batch, head, token, width], in this layout.
  [[nodiscard]] Output restored(Output output, const Shape& by_head) const {
    Shape shape(4);
    for (int axis = 0; axis < 4; ++axis) shape[order_[axis]] = by_head[axis];
    output.shape = name_.size() == 3 ? Shape{shape[0], shape[1], shape[2] * shape[3]} : shape;
    output.split = shape;
    output.order = order_;
    return output;
  }

 private:
  std::string name_;
  std::vector<int> order_{0, 1, 2, 3};
};

struct FusedAttention {
  explicit FusedAttention(const Arguments& a)
      : layout(a),
        q(layout.by_head(a.tensor("query"), a.integer("head_num"))),
        k(layout.by_head(a.tensor("key"), a.tensor("key").extent(-1) / std::max<Index>(q.extent(-1), 1))),
        v(layout.by_head(a.tensor("value"), k.extent(1))),
        attention(q, k, v, a.real("scale"), a.dtype) {
    if (a.real("keep_prob") != 1) decline_attention_with_dropout();
    for (const char* name : {"padding_mask", "prefix", "actual_seq_qlen", "actual_seq_kvlen"}) {
      if (a.has(name)) decline("its argument '{}' is not supported", name);
    }
    if (a.has("pse")) attention.add(a.tensor("pse"), a.real("scale"));
    const auto offset = static_cast<double>(k.extent(2) - q.extent(2));
    const Index mode = a.integer("sparse_mode");
    if (mode < 0 || mode > 4) decline("the sparse mode {} is not supported", mode);
    if (!a.has("atten_mask")) return;  // Without a mask, the mode and the band are ignored
    if (mode <= 1) attention.hide(a.tensor("atten_mask"), true);
    if (mode == 0) attention.keep_band(a.real("pre_tockens"), a.real("next_tockens"));
    if (mode == 2 || mode == 3) attention.keep_band(kInfinity, mode == 2 ? 0 : offset);
    if (mode == 4) attention.keep_band(a.real("pre_tockens") - offset, a.real("next_tockens") + offset);
  }

  HeadLayout layout;
  Tensor q, k, v;
  Attention attention;
};

Outputs fusion_attention(const Arguments& a) {
  constexpr Index kCopies = 8;
  const FusedAttention fused(a);
  const Output result = fused.attention.result();
  return first_required({fused.layout.restored(result, result.shape),
                         fused.attention.statistic(RowStatistic::peak, kCopies, claimed_output(a, 1)),
                         fused.attention.statistic(RowStatistic::total, kCopies, claimed_output(a, 2))});
}

Output fusion_attention_gradient(const Arguments& a, const std::string& argument) {
  const FusedAttention fused(a);
  const Output gradient =
      fused.attention.gradient(fused.layout.by_head(a.tensor("grad_output"), fused.q.extent(1)), argument);
  const Tensor& operand = argument == "query" ? fused.q : argument == "key" ? fused.k : fused.v;
  return fused.layout.restored(gradient, operand.shape());
}

Outputs npu_rms_norm(const Arguments& a) {
  const Norm norm = norm_over(a.expr("input"), last_axes(normalized_rank(a)), a.real("eps"), false);
  return first_required({apply_operator("rms_norm", a.with({{"eps", a.real("eps")}}))[0], norm.scale});
}

Expr masked_places(const Arguments& a) {
  const Tensor x = a.tensor("input");
  return a.flag("fixed_triu_mask") ? less(positions({x.extent(-2), 1}), positions({x.extent(-1)}))
                                   : a.tensor("mask");
}

Expr scaled_masked_softmax(const Arguments& a) {
  const TypedExpr scores(where(masked_places(a), -10000, a.expr("input") * a.real("scale")), a.dtype);
  return apply_operator("softmax", a.with_operand("input", scores))[0].value;
}

Output scaled_masked_softmax_gradient(const Arguments& a, const std::string&) {
  return where(
      masked_places(a), 0,
      stored(softmax_gradient(a.tensor("grad_output"), scaled_masked_softmax(a), -1, a.dtype), a.dtype) *
          a.real("scale"));
}

/// A reshape and a permutation, in either order.
Output confusion_transpose(const Arguments& given) {
  const Arguments a = given.with({{"dims", given.attribute("perm")}});
  const Output reshaped = apply_operator("reshape", a)[0];
  if (!a.flag("transpose_first"))
    return apply_operator("permute", a.with_operand("input", a.expr("input").reshaped(reshaped.shape)))[0];
  Output output = apply_operator("permute", a)[0];
  output.shape = reshaped.shape;
  return output;
}

Outputs group_norm_silu(const Arguments& a) {
  Outputs outputs = group_norm_with_statistics(a);
  outputs[0] = Output(silu(stored(outputs[0].value, a.dtype)), outputs[0].shape);
  return outputs;
}

Outputs gating_top_k_softmax(const Arguments& a) {
  const Tensor x = as_matrix(a.tensor("input"));
  const Index rows = x.extent(0);
  const Index k = a.integers("k", 1, 1)[0];
  const Tensor chosen = ranking(x, 1, k, true, claimed_output(a, 1));
  Shape shape = a.tensor("input").shape();
  if (shape.empty()) reject("the scores need an axis of experts");
  shape.back() = k;
  const Expr finished = a.has("finished") ? Expr(a.tensor("finished").reshaped({rows, 1})) : 0;
  return {Output(gather_along(softmax_along(x, 1, a.dtype), 1, chosen), shape),
          exactly({where(finished, static_cast<double>(x.extent(1)), chosen), shape}),
          exactly({positions({k}) * static_cast<double>(rows) + positions({rows, 1}), shape})};
}

/// The gradients that "mask" selects.
Outputs matmul_gradients(const Arguments& a) {
  const Shape mask = a.integers("mask", 2, 0);
  if (mask[0] == 0 || mask[1] == 0)
    return find_operator("matmul_backward")->formula(a.with({{"wrt", mask[0] != 0 ? "input" : "other"}}));
  return find_operator("matmul_backward")->formula(a);
}

/// The moments, and the parameter, after one step. `out` holds (parameter, m, v) from before it.
struct AdamStep {
  AdamStep(const Arguments& a, const Expr& g) : state(a.tensor_list("out")), m(0), v(0) {
    if (state.size() != 3) reject("'out' must hold the parameter and its two moments");
    const Expr beta1 = a.tensor("beta1");
    const Expr beta2 = a.tensor("beta2");
    m = state[1] * beta1 + (1 - beta1) * g;
    v = state[2] * beta2 + (1 - beta2) * (g * g);
  }

  std::vector<Tensor> state;
  Expr m, v;
};

Outputs adam(const Arguments& a) {
  const Expr g = a.tensor("grad");
  const AdamStep step(a, g);
  const Expr beta1 = a.tensor("beta1");
  const Expr rate =
      a.tensor("lr") * sqrt(1 - Expr(a.tensor("beta2_power"))) / (1 - Expr(a.tensor("beta1_power")));
  const Expr direction = a.flag("use_nesterov") ? step.m * beta1 + (1 - beta1) * g : step.m;
  return {step.state[0] - rate * direction / (sqrt(step.v) + a.tensor("eps")), step.m, step.v};
}

Outputs adam_w(const Arguments& a) {
  const Expr g = a.tensor("grad");
  const AdamStep step(a, a.flag("maximize") ? -g : g);
  const Expr rate = a.tensor("lr");
  const Expr second = a.flag("amsgrad") ? maximum(a.tensor("max_grad_norm"), step.v) : step.v;
  const Expr root = sqrt(second / (1 - Expr(a.tensor("beta2_power")) * a.tensor("beta2"))) + a.tensor("eps");
  const Expr direction = step.m / (1 - Expr(a.tensor("beta1_power")) * a.tensor("beta1")) / root;
  return {step.state[0] * (1 - rate * a.tensor("weight_decay")) - rate * direction, step.m, step.v};
}

}  // namespace

std::vector<Operator> npu_operators() {
  const auto rms_gradient = [](const Arguments& a, const std::string& argument) {
    return find_operator("rms_norm")->gradient(a, argument);
  };
  return {
      Operator{"npu_fusion_attention",
               "Tensor query, Tensor key, Tensor value, head_num, input_layout, Tensor pse=None, Tensor "
               "padding_mask=None, Tensor atten_mask=None, "
               "scale=1, keep_prob=1, pre_tockens=2147483647, next_tockens=2147483647, inner_precise=0, "
               "prefix=None, actual_seq_qlen=None, "
               "actual_seq_kvlen=None, sparse_mode=0, gen_mask_parallel=True, sync=False",
               fusion_attention, Yields::like_input}
          .with_gradient("query key value", fusion_attention_gradient),
      Operator{"npu_rms_norm", "Tensor input, Tensor weight, eps=1e-6", npu_rms_norm, Yields::like_input}
          .with_gradient("input weight", rms_gradient),
      Operator{"npu_scaled_masked_softmax", "Tensor input, Tensor mask, scale=1, fixed_triu_mask=False",
               scaled_masked_softmax, Yields::like_input}
          .with_gradient("input", scaled_masked_softmax_gradient),
      Operator{"npu_confusion_transpose", "Tensor input, perm, shape, transpose_first", confusion_transpose,
               Yields::promoted}
          .with_gradient("input"),
      {"npu_group_norm_silu", "Tensor input, Tensor weight=None, Tensor bias=None, num_groups, eps=1e-5",
       group_norm_silu, Yields::like_input},
      {"npu_moe_gating_top_k_softmax", "Tensor input, Tensor finished=None, k=1", gating_top_k_softmax,
       Yields::like_input},
      {"npu_matmul_gradients", "Tensor grad_output, Tensor input, Tensor other, mask=1", matmul_gradients,
       Yields::like_input},
      {"npu_apply_adam",
       "Operand beta1_power, Operand beta2_power, Operand lr, Operand beta1, Operand beta2, Operand eps, "
       "Tensor grad, "
       "use_locking=False, use_nesterov=False, Tensor[] out",
       adam, Yields::promoted},
      {"npu_apply_adam_w",
       "Operand beta1_power, Operand beta2_power, Operand lr, Operand weight_decay, Operand beta1, Operand "
       "beta2, Operand eps, "
       "Tensor grad, Tensor max_grad_norm=None, amsgrad=False, maximize=False, Tensor[] out",
       adam_w, Yields::promoted},
  };
}

}  // namespace opcheck
