// oneDNN's CPU primitives: one for each call, with nothing composed.

#include <omp.h>

#include "backends/onednn/execute.hpp"
#include "base/errors.hpp"
#include "ops/shapes.hpp"
#include "ops/windows.hpp"

namespace opcheck {
namespace onednn {
namespace {

using Algorithm = dnnl::algorithm;
using Kernel = std::function<Computed(const Replay&)>;

Computed run_eltwise(const Replay& r, Algorithm kind, double alpha = 0, double beta = 0) {
  const Tensor x = operand_in_call_dtype(r, "input");
  const Desc flat = plain(x.dtype(), {x.size()});
  return execute(eltwise(kind, flat, static_cast<float>(alpha), static_cast<float>(beta)), r, flat,
                 {{DNNL_ARG_SRC, {x, flat}}});
}

Kernel unary(Algorithm kind, double alpha = 0, double beta = 0) {
  return [=](const Replay& r) { return run_eltwise(r, kind, alpha, beta); };
}

Computed gelu(const Replay& r) {
  const std::string form = r.arguments.text("approximate");
  if (form == "quick" || form == "sigmoid") return run_eltwise(r, Algorithm::eltwise_swish, 1.702);
  return run_eltwise(r, form == "tanh" ? Algorithm::eltwise_gelu_tanh : Algorithm::eltwise_gelu_erf);
}

Computed power(const Replay& r) {
  const Tensor exponent = r.arguments.tensor("exponent");
  if (exponent.rank() > 0) decline("its pow takes one exponent, not a tensor of them");
  return run_eltwise(r, Algorithm::eltwise_pow, 1, static_cast<double>(exponent.at(0)));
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

Computed matmul(const Replay& r, const char* left_name, const char* right_name) {
  Tensor left = operand_in_call_dtype(r, left_name);
  Tensor right = operand_in_call_dtype(r, right_name);
  if (left.rank() == 1) left = left.unsqueezed(0);
  if (right.rank() == 1) right = right.unsqueezed(1);
  Shape shape = broadcast_shapes(without_last(left.shape(), 2), without_last(right.shape(), 2));
  shape.insert(shape.end(), {left.extent(-2), right.extent(-1)});
  const Desc a = plain(left, rank_of(shape));
  const Desc b = plain(right, rank_of(shape));
  const Desc result = plain(r.arguments.dtype, shape);

  dnnl::primitive_attr attributes;
  std::optional<Tensor> addend;
  if (r.arguments.has("beta")) {
    if (r.arguments.real("alpha") != 1) decline("no kernel with an alpha");
    dnnl::post_ops steps;
    if (r.arguments.real("beta") != 0) steps.append_sum(static_cast<float>(r.arguments.real("beta")));
    attributes.set_post_ops(steps);
    addend = operand_in_call_dtype(r, "input").expanded(r.shape);
  }
  return execute(describe<dnnl::matmul>(attributes, a, b, result), r, result,
                 {{DNNL_ARG_SRC, {left, a}}, {DNNL_ARG_WEIGHTS, {right, b}}}, addend);
}

/// Adds the bias to `inputs`, and describes it; an empty description if there is none.
Desc add_bias(const Replay& r, Index channels, std::map<int, Input>& inputs) {
  if (!r.arguments.has("bias")) return {};
  const Tensor bias = operand_in_call_dtype(r, "bias");
  if (bias.size() != channels) decline("its bias must be a vector");
  return inputs.emplace(DNNL_ARG_BIAS, bias.reshaped({channels})).first->second.desc;
}

Computed linear(const Replay& r) {
  const Tensor x = as_matrix(operand_in_call_dtype(r, "input"));
  const Tensor weight = as_matrix(operand_in_call_dtype(r, "weight"));
  std::map<int, Input> inputs{{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, weight}};
  const Desc bias = add_bias(r, weight.extent(0), inputs);
  const Desc result = plain(x.dtype(), {x.extent(0), weight.extent(0)});
  return execute(describe<dnnl::inner_product_forward>({}, kInference, plain(x),
                                                       any_layout(x.dtype(), weight.shape()), bias, result),
                 r, result, inputs);
}

Computed convolution(const Replay& r, int dimensions) {
  const Convolution c(r.arguments, dimensions);
  const Tensor x = operand_in_call_dtype(r, "input").reshaped(c.input.shape());
  Shape filters = c.weight.shape();
  if (c.groups > 1) {
    filters[0] /= c.groups;
    filters.insert(filters.begin(), c.groups);
  }
  Shape shape{x.extent(0), c.weight.extent(0)};
  shape.insert(shape.end(), c.output.begin(), c.output.end());
  Dims gaps = c.dilation;
  for (Index& gap : gaps) --gap;
  std::map<int, Input> inputs{{DNNL_ARG_SRC, x},
                              {DNNL_ARG_WEIGHTS, operand_in_call_dtype(r, "weight").reshaped(filters)}};
  const Desc bias = add_bias(r, c.weight.extent(0), inputs);
  const DType dtype = x.dtype();
  return execute(
      describe<dnnl::convolution_forward>({}, kInference, Algorithm::convolution_direct,
                                          any_layout(dtype, x.shape()), any_layout(dtype, filters), bias,
                                          any_layout(dtype, shape), c.stride, gaps, c.before, c.after),
      r, plain(dtype, shape), inputs);
}

Kernel softmax_kernel(Algorithm kind) {
  return [kind](const Replay& r) {
    const Tensor x = operand_in_call_dtype(r, "input");
    return execute(softmax(kind, plain(x), softmax_axis(r.arguments)), r, plain(x), {{DNNL_ARG_SRC, x}});
  };
}

/// oneDNN takes a norm's vectors in fp32 whatever the data's dtype, which changes none of their values.
Flags add_vector(const Replay& r, const char* name, int argument, Flags flag, std::map<int, Input>& inputs) {
  if (!r.arguments.has(name)) return Flags::none;
  const Tensor vector = r.arguments.tensor(name);
  inputs.emplace(argument, vector.converted(DType::fp32).reshaped({vector.size()}));
  return flag;
}

Flags add_affine(const Replay& r, std::map<int, Input>& inputs) {
  return add_vector(r, "weight", DNNL_ARG_SCALE, Flags::use_scale, inputs) |
         add_vector(r, "bias", DNNL_ARG_SHIFT, Flags::use_shift, inputs);
}

float epsilon(const Replay& r) { return static_cast<float>(r.arguments.real("eps")); }

Kernel layer_norm(Flags kind) {
  return [kind](const Replay& r) {
    const Index rows = element_count(without_last(r.shape, normalized_rank(r.arguments)));
    const Tensor x = operand_in_call_dtype(r, "input").reshaped({rows, element_count(r.shape) / rows});
    std::map<int, Input> inputs{{DNNL_ARG_SRC, x}};
    const Flags flags = kind | add_affine(r, inputs);
    return execute(normalization<dnnl::layer_normalization_forward>(kInference, plain(x), epsilon(r), flags),
                   r, plain(x), inputs);
  };
}

/// As [batch, channels, positions, 1], the shape that most of its norm kernels are written for.
Tensor as_image(const Replay& r) {
  const Index channels = r.shape[0] * r.shape[1];
  return operand_in_call_dtype(r, "input")
      .reshaped({r.shape[0], r.shape[1], element_count(r.shape) / channels, 1});
}

Computed batch_norm(const Replay& r) {
  const Tensor x = as_image(r);
  std::map<int, Input> inputs{{DNNL_ARG_SRC, x}};
  Flags flags = add_affine(r, inputs);
  if (!uses_batch_statistics(r.arguments)) {
    flags |= add_vector(r, "running_mean", DNNL_ARG_MEAN, Flags::use_global_stats, inputs);
    flags |= add_vector(r, "running_var", DNNL_ARG_VARIANCE, Flags::use_global_stats, inputs);
  }
  return execute(normalization<dnnl::batch_normalization_forward>(kInference, plain(x), epsilon(r), flags), r,
                 plain(x), inputs);
}

#if OPCHECK_DNNL_AT_LEAST(3, 3)
Computed group_norm(const Replay& r) {
  const Tensor x = as_image(r);
  std::map<int, Input> inputs{{DNNL_ARG_SRC, x}};
  const Flags flags = add_affine(r, inputs);
  const Index groups = r.arguments.integer("num_groups");
  return execute(describe<dnnl::group_normalization_forward>({}, kInference, plain(x), plain(x), groups,
                                                             epsilon(r), flags),
                 r, plain(x), inputs);
}
#endif

Kernel reduction(Algorithm kind) {
  return [kind](const Replay& r) {
    const Tensor x = operand_in_call_dtype(r, "input");
    Shape shape = x.shape();
    for (const Index axis : reduced_axes(r.arguments, x.rank())) shape[axis] = 1;
    if (shape == x.shape()) decline("no kernel for a reduction of single elements");
    const Desc result = plain(x.dtype(), shape);
    return execute(describe<dnnl::reduction>({}, kind, plain(x), result, 0.0F, 0.0F), r, result,
                   {{DNNL_ARG_SRC, x}});
  };
}

const std::map<std::string, Kernel>& kernels() {
  const auto product = [](const Replay& r) { return matmul(r, "input", "other"); };
  static const std::map<std::string, Kernel> table = {
    {"gelu", gelu},
    {"silu", unary(Algorithm::eltwise_swish, 1)},
    {"relu", unary(Algorithm::eltwise_relu)},
    {"sigmoid", unary(Algorithm::eltwise_logistic)},
    {"tanh", unary(Algorithm::eltwise_tanh)},
    {"exp", unary(Algorithm::eltwise_exp)},
    {"log", unary(Algorithm::eltwise_log)},
    {"sqrt", unary(Algorithm::eltwise_sqrt)},
    {"rsqrt", unary(Algorithm::eltwise_pow, 1, -0.5)},
    {"reciprocal", unary(Algorithm::eltwise_pow, 1, -1)},
    {"pow", power},
    {"add", binary(Algorithm::binary_add)},
    {"sub", binary(Algorithm::binary_sub)},
    {"mul", binary(Algorithm::binary_mul)},
    {"div", binary(Algorithm::binary_div)},
    {"cast", cast},
    {"linear", linear},
    {"matmul", product},
    {"mm", product},
    {"bmm", product},
    {"addmm", [](const Replay& r) { return matmul(r, "mat1", "mat2"); }},
    {"conv1d", [](const Replay& r) { return convolution(r, 1); }},
    {"conv2d", [](const Replay& r) { return convolution(r, 2); }},
    {"softmax", softmax_kernel(Algorithm::softmax_accurate)},
    {"log_softmax", softmax_kernel(Algorithm::softmax_log)},
    {"layer_norm", layer_norm(Flags::none)},
    {"batch_norm", batch_norm},
#if OPCHECK_DNNL_AT_LEAST(3, 3)
    {"group_norm", group_norm},
#endif
#if OPCHECK_DNNL_AT_LEAST(3, 9)
    {"rms_norm", layer_norm(Flags::rms_norm)},
#endif
    {"sum", reduction(Algorithm::reduction_sum)},
    {"mean", reduction(Algorithm::reduction_mean)},
  };
  return table;
}

class OneDnn final : public Backend {
 public:
  [[nodiscard]] std::string name() const override { return "onednn"; }

  [[nodiscard]] std::string version() const override {
    const dnnl::version_t& v = *dnnl::version();
    return fmt::format("{}.{}.{}", v.major, v.minor, v.patch);
  }

  [[nodiscard]] bool offers(const Operator& op) const override { return kernels().contains(op.name); }

  [[nodiscard]] Computed run(const Replay& replay) const override {
    for (const auto& [argument, tensor] : replay.arguments.tensors) {
      if (tensor.size() == 0) decline("no kernels for empty operands");
    }
    // How oneDNN splits a sum depends on its number of threads, and no result of opcheck's may.
    omp_set_num_threads(1);
    try {
      return kernels().at(replay.op.name)(replay);
    } catch (const dnnl::error& error) {
      if (error.status != dnnl_unimplemented && error.status != dnnl_invalid_arguments)
        reject("oneDNN failed: {}", error.what());
      decline("no {} kernel for this call on this processor", opcheck::name(replay.arguments.dtype));
    }
  }
};

}  // namespace
}  // namespace onednn

const Backend& onednn_backend() {
  static const onednn::OneDnn backend;
  return backend;
}

}  // namespace opcheck
