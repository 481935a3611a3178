// oneDNN's eltwise, binary, reorder and concat primitives.

#include "backends/onednn/execute.hpp"
#include "base/errors.hpp"
#include "ops/shapes.hpp"

namespace opcheck::onednn {
namespace {

/// An eltwise algorithm and its two parameters.
struct Function {
  Algorithm kind;
  double alpha = 0;
  double beta = 0;
};

using Choose = std::function<Function(const Arguments&)>;

Choose always(Function function) {
  return [function](const Arguments&) { return function; };
}

Function gelu(const Arguments& a) {
  const std::string form = a.text("approximate");
  if (form == "quick" || form == "sigmoid") return {Algorithm::eltwise_swish, 1.702};
  return {form == "tanh" ? Algorithm::eltwise_gelu_tanh : Algorithm::eltwise_gelu_erf};
}

Function power(const Arguments& a) {
  if (a.tensors.contains("exponent")) decline("its pow takes one number, not a tensor of exponents");
  return {Algorithm::eltwise_pow, 1, a.real("exponent")};
}

Function softplus(const Arguments& a) {
  if (a.real("beta") != 1 || a.real("threshold") < 20) decline("its softplus has no beta or threshold");
  return {Algorithm::eltwise_soft_relu, 1};
}

Function clamp(const Arguments& a) {
  if (a.tensors.contains("min") || a.tensors.contains("max")) decline("its clip takes numbers, not tensors");
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return {Algorithm::eltwise_clip_v2, a.has("min") ? a.real("min") : -kInfinity,
          a.has("max") ? a.real("max") : kInfinity};
}

Kernel unary(const Choose& choose, bool backward) {
  return [=](const Replay& r) {
    const Function f = choose(r.arguments);
    const auto alpha = static_cast<float>(f.alpha);
    const auto beta = static_cast<float>(f.beta);
    const Tensor x = operand_in_call_dtype(r, "input");
    const Desc flat = plain(x.dtype(), {x.size()});
    if (!backward)
      return execute(eltwise(kInference, f.kind, flat, alpha, beta), r, flat, {{DNNL_ARG_SRC, {x, flat}}});
    return execute(
        eltwise_backward(f.kind, flat, alpha, beta), r, flat,
        {{DNNL_ARG_SRC, {x, flat}}, {DNNL_ARG_DIFF_DST, {operand_in_call_dtype(r, "grad_output"), flat}}},
        DNNL_ARG_DIFF_SRC);
  };
}

Kernel binary(Algorithm kind) {
  return [kind](const Replay& r) {
    const Arguments& a = r.arguments;
    if ((a.has("alpha") && a.real("alpha") != 1) || a.has("rounding_mode"))
      decline("no kernel with an alpha or a rounding mode");
    // Only the second operand may broadcast.
    const Tensor left = operand_in_call_dtype(r, "input").expanded(r.shape);
    const Tensor right = operand_in_call_dtype(r, "other");
    const Desc result = plain(left);
    const Desc other = plain(right, std::max(left.rank(), 1));
    return execute(describe<dnnl::binary>({}, kind, result, other, result), r, result,
                   {{DNNL_ARG_SRC_0, left}, {DNNL_ARG_SRC_1, {right, other}}});
  };
}

Computed cast(const Replay& r) {
  const Tensor x = r.arguments.tensor("input");
  const Desc from = plain(x.dtype(), {x.size()});
  const Desc to = plain(r.arguments.dtype, {x.size()});
  return execute(dnnl::reorder::primitive_desc(cpu(), from, cpu(), to), r, to, {{DNNL_ARG_SRC, {x, from}}});
}

Computed leaky_by_channel(const Replay& r) {
  const Tensor x = operand_in_call_dtype(r, "input");
  const Tensor weight = operand_in_call_dtype(r, "weight");
  Shape shape(std::max(x.rank(), 1), 1);
  shape[x.rank() > 1 ? 1 : 0] = weight.size();
  const Tensor slopes = weight.reshaped(shape);
  return execute(prelu(plain(x), plain(slopes)), r, plain(x),
                 {{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, slopes}});
}

Computed cat(const Replay& r) {
  Arrays inputs;
  std::vector<Desc> pieces;
  for (const Tensor& piece : r.arguments.tensor_list("tensors")) {
    if (piece.dtype() != r.arguments.dtype) decline("no kernel for pieces of different dtypes");
    inputs.emplace(DNNL_ARG_MULTIPLE_SRC + static_cast<int>(pieces.size()), piece);
    pieces.push_back(plain(piece));
  }
  return execute(concatenation(normalize_axis(r.arguments.integer("dim"), rank_of(r.shape)), pieces), r,
                 plain(r.arguments.dtype, r.shape), inputs);
}

}  // namespace

Kernels elementwise_kernels() {
  const std::map<std::string, Choose> differentiable = {
    {"gelu", gelu},
    {"silu", always({Algorithm::eltwise_swish, 1})},
    {"relu", always({Algorithm::eltwise_relu})},
    {"leaky_relu",
     [](const Arguments& a) {
       return Function{Algorithm::eltwise_relu, a.real("negative_slope")};
     }},
    {"elu",
     [](const Arguments& a) {
       return Function{Algorithm::eltwise_elu, a.real("alpha")};
     }},
    {"hardtanh",
     [](const Arguments& a) {
       return Function{Algorithm::eltwise_clip_v2, a.real("min_val"), a.real("max_val")};
     }},
    {"softplus", softplus},
    {"mish", always({Algorithm::eltwise_mish})},
    {"hardswish", always({Algorithm::eltwise_hardswish, 1.0 / 6, 0.5})},
#if OPCHECK_DNNL_AT_LEAST(3, 0)
    {"hardsigmoid", always({Algorithm::eltwise_hardsigmoid, 1.0 / 6, 0.5})},
    {"logsigmoid", always({Algorithm::eltwise_soft_relu, -1})},
#else
    {"logsigmoid", always({Algorithm::eltwise_logsigmoid})},
#endif
    {"sigmoid", always({Algorithm::eltwise_logistic})},
    {"tanh", always({Algorithm::eltwise_tanh})},
    {"exp", always({Algorithm::eltwise_exp})},
    {"log", always({Algorithm::eltwise_log})},
    {"sqrt", always({Algorithm::eltwise_sqrt})},
    {"rsqrt", always({Algorithm::eltwise_pow, 1, -0.5})},
    {"reciprocal", always({Algorithm::eltwise_pow, 1, -1})},
    {"abs", always({Algorithm::eltwise_abs})},
    {"neg", always({Algorithm::eltwise_linear, -1})},
    {"pow", power},
  };
  Kernels kernels = {
      {"round", unary(always({Algorithm::eltwise_round}), false)},
      {"clamp", unary(clamp, false)},
      {"add", binary(Algorithm::binary_add)},
      {"sub", binary(Algorithm::binary_sub)},
      {"mul", binary(Algorithm::binary_mul)},
      {"div", binary(Algorithm::binary_div)},
      {"maximum", binary(Algorithm::binary_max)},
      {"minimum", binary(Algorithm::binary_min)},
      {"prelu", leaky_by_channel},
      {"cast", cast},
      {"cat", cat},
  };
  for (const auto& [name, choose] : differentiable) {
    kernels[name] = unary(choose, false);
    kernels[name + "_backward"] = unary(choose, true);
  }
  return kernels;
}

}  // namespace opcheck::onednn
