// Norms that are fused with a residual or with quantisation, and other work along rows.

#include "ops/normalization.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "ops/atb/families.hpp"
#include "ops/shapes.hpp"

namespace opcheck::atb {
namespace {

/// The last axes: those of "normalized_shape", or else of the weight without its leading 1s.
Axes norm_axes(const Arguments& a) {
  Shape span = a.integers("normalized_shape");
  if (span.empty()) {
    span = a.tensor("weight").shape();
    while (span.size() > 1 && span[0] == 1) span.erase(span.begin());
  }
  return last_axes(normalized_rank(a.with({{"normalized_shape", span}})));
}

/// The outputs that "results" lists, as in "int8+sum".
Outputs listed(const Arguments& a, const std::map<std::string, Expr>& values) {
  Outputs outputs;
  for (const std::string& result : split(a.text("results"), '+')) {
    if (result != "int8" && !values.contains(result)) reject("there is no result named '{}'", result);
    for (const Output& output :
         result == "int8" ? quantized(values.at("norm"), a) : Outputs(values.at(result)))
      outputs.push_back(output);
  }
  if (outputs.empty()) reject("'results' names none");
  return outputs;
}

/// The input plus what is added to it. A kernel may normalise the sum as it stores it.
struct Sum {
  explicit Sum(const Arguments& a) : dtype(a.tensor("input").dtype()), value(a.tensor("input")), read(value) {
    if (!a.has("residual")) return;
    if (a.has("input_bias")) value = value + a.tensor("input_bias");
    const Expr residual = a.tensor("residual");
    value =
        value + (a.has("zoom") && a.real("zoom") != 1 ? stored(a.real("zoom") * residual, dtype) : residual);
    read = stored(value, dtype);
  }

  DType dtype;
  Expr value;
  Expr read;
};

Formula norm_formula(bool centred) {
  return [centred](const Arguments& a) {
    const Sum sum(a);
    const Norm norm = norm_over(sum.read, norm_axes(a), a.real("eps"), centred);
    const Expr weight = a.expr("weight");
    const auto bias = a.has("bias") ? std::optional<Expr>(a.expr("bias")) : std::nullopt;
    const DType before_weight = a.flag("via_fp16") && sum.dtype != DType::bf16 ? DType::fp16 : sum.dtype;
    const Expr y = norm.result(a.flag("gemma") ? 1 + weight : weight, bias, before_weight, sum.dtype);
    return listed(a, {{"norm", y}, {"sum", sum.value}, {"rstd", norm.scale}});
  };
}

/// What the quantising post-norm gives beside its int8 result is not established.
std::vector<Guess> rms_norm_guesses(const Arguments& a, bool) {
  if (!a.tensors.contains("scale")) return {};
  return {{"results", {std::string("int8+sum"), std::string("int8+norm")}}};
}

Outputs softmax_grad(const Arguments& a) {
  return apply_operator("softmax_backward_data", a.with_operand("grad_output", a.expr("grad")));
}

Outputs extreme(const Arguments& a) { return apply_operator(a.flag("largest") ? "amax" : "amin", a); }

}  // namespace

std::vector<Operator> normalization_family() {
  return {
      {.name = "atb_layer_norm",
       .signature =
           "Tensor input, Tensor weight, Tensor bias, Tensor residual=None, Operand scale=1, "
           "Operand offset=0, normalized_shape=None, eps=1e-5, zoom=1, scaling=multiply, results=norm",
       .formula = norm_formula(true),
       .guesses = scaling_guesses,
       .traits = Trait::normalises},
      {.name = "atb_rms_norm",
       .signature =
           "Tensor input, Tensor weight, Tensor bias=None, Tensor residual=None, Tensor input_bias=None, "
           "Operand scale=1, Operand offset=0, normalized_shape=None, eps=1e-5, gemma=False, "
           "via_fp16=False, scaling=divide, results=norm",
       .formula = norm_formula(false),
       .guesses = rms_norm_guesses,
       .traits = Trait::normalises},
      Operator{"atb_softmax_grad", "Tensor output, Tensor grad", softmax_grad}.with(Trait::softmax |
                                                                                    Trait::gradient),
      Operator{"atb_extreme", "Tensor input, dim=None, largest=True", extreme, Yields::promoted}.with(
          Trait::reduces),
  };
}

}  // namespace opcheck::atb
