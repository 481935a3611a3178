// oneDNN's softmax, normalization and reduction primitives.

#include "backends/onednn/execute.hpp"
#include "base/errors.hpp"
#include "ops/shapes.hpp"

namespace opcheck::onednn {
namespace {

Kernel softmax(Algorithm kind, bool backward) {
  return [=](const Replay& r) {
    const Tensor x = operand_in_call_dtype(r, "input");
    const Desc data = plain(x);
    const int axis = softmax_axis(r.arguments);
    const auto forward = describe<Softmax>({}, backward ? kTraining : kInference, kind, data, data, axis);
    Computed y = execute(forward, r, data, {{DNNL_ARG_SRC, x}});
    if (!backward) return y;
    return execute(
        describe_backward<SoftmaxBackward>(forward, kind, data, data, data, axis), r, data,
        {{DNNL_ARG_DST, y.outputs[0]}, {DNNL_ARG_DIFF_DST, operand_in_call_dtype(r, "grad_output")}},
        DNNL_ARG_DIFF_SRC);
  };
}

/// oneDNN takes a norm's vectors in fp32 whatever the data's dtype, which changes none of their values.
Flags add_vector(const Replay& r, const char* name, int argument, Flags flag, Arrays& inputs) {
  if (!r.arguments.has(name)) return Flags::none;
  const Tensor vector = r.arguments.tensor(name);
  inputs.emplace(argument, vector.converted(DType::fp32).reshaped({vector.size()}));
  return flag;
}

Flags add_affine(const Replay& r, Arrays& inputs) {
  return add_vector(r, "weight", DNNL_ARG_SCALE, Flags::use_scale, inputs) |
         add_vector(r, "bias", DNNL_ARG_SHIFT, Flags::use_shift, inputs);
}

float epsilon(const Replay& r) { return static_cast<float>(r.arguments.real("eps")); }

/// `x` is the input in the shape that the primitive takes, and `statistics` the number of its means.
template <class Forward, class Backward>
Computed norm(const Replay& r, const Tensor& x, Index statistics, Flags flags, Arrays inputs = {}) {
  inputs.emplace(DNNL_ARG_SRC, x);
  flags |= add_affine(r, inputs);
  if (r.op.forward.empty())
    return execute(normalization<Forward>(kInference, plain(x), epsilon(r), flags), r, plain(x), inputs);

  const auto forward = normalization<Forward>(kTraining, plain(x), epsilon(r), flags);
  Arrays saved{{DNNL_ARG_DST, Tensor::zeros(x.dtype(), x.shape())}};
  for (const int argument : {DNNL_ARG_MEAN, DNNL_ARG_VARIANCE}) {
    if (!inputs.contains(argument)) saved.emplace(argument, Tensor::zeros(DType::fp32, {statistics}));
  }
  execute(forward, inputs, saved);
  saved.erase(DNNL_ARG_DST);
  inputs.merge(saved);
  inputs.emplace(DNNL_ARG_DIFF_DST, operand_in_call_dtype(r, "grad_output").reshaped(x.shape()));
  const std::map<std::string, int> places = {
      {"input", DNNL_ARG_DIFF_SRC}, {"weight", DNNL_ARG_DIFF_SCALE}, {"bias", DNNL_ARG_DIFF_SHIFT}};
  Arrays gradients{{DNNL_ARG_DIFF_SRC, Tensor::zeros(x.dtype(), x.shape())}};
  for (const char* name : {"weight", "bias"}) {
    if (r.arguments.has(name))
      gradients.emplace(places.at(name), Tensor::zeros(DType::fp32, {r.arguments.tensor(name).size()}));
  }
  Computed computed{
      {}, execute(normalization_backward<Backward>(forward, plain(x), epsilon(r), flags), inputs, gradients)};
  for (const std::string& name : wanted_gradients(r.op, r.arguments)) {
    const Tensor like = r.arguments.tensor(name);
    computed.outputs.push_back(
        gradients.at(places.at(name)).tensor.converted(like.dtype()).reshaped(like.shape()));
  }
  return computed;
}

Kernel layer_norm(Flags kind) {
  return [kind](const Replay& r) {
    const Tensor x = operand_in_call_dtype(r, "input");
    const Index rows = element_count(without_last(x.shape(), normalized_rank(r.arguments)));
    return norm<dnnl::layer_normalization_forward, dnnl::layer_normalization_backward>(
        r, x.reshaped({rows, x.size() / rows}), rows, kind);
  };
}

/// As [batch, channels, positions, 1], the shape that most of its norm kernels are written for.
Tensor as_image(const Replay& r) {
  const Tensor x = operand_in_call_dtype(r, "input");
  return x.reshaped({x.extent(0), x.extent(1), x.size() / x.extent(0) / x.extent(1), 1});
}

Computed batch_norm(const Replay& r) {
  const Tensor x = as_image(r);
  Arrays inputs;
  Flags flags = Flags::none;
  if (!uses_batch_statistics(r.arguments)) {
    flags |= add_vector(r, "running_mean", DNNL_ARG_MEAN, Flags::use_global_stats, inputs);
    flags |= add_vector(r, "running_var", DNNL_ARG_VARIANCE, Flags::use_global_stats, inputs);
  }
  return norm<dnnl::batch_normalization_forward, dnnl::batch_normalization_backward>(r, x, x.extent(1), flags,
                                                                                     inputs);
}

#if OPCHECK_DNNL_AT_LEAST(3, 3)
Computed group_norm(const Replay& r) {
  const Tensor x = as_image(r);
  Arrays inputs{{DNNL_ARG_SRC, x}};
  const Flags flags = add_affine(r, inputs);
  const Index groups = r.arguments.integer("num_groups");
  return execute(describe<dnnl::group_normalization_forward>({}, kInference, plain(x), plain(x), groups,
                                                             epsilon(r), flags),
                 r, plain(x), inputs);
}
#endif

Computed reduce(const Replay& r, Algorithm kind, double p = 0) {
  const Tensor x = operand_in_call_dtype(r, "input");
  Shape shape = x.shape();
  for (const Index axis : reduced_axes(r.arguments, x.rank())) shape[axis] = 1;
  if (shape == x.shape()) decline("no kernel for a reduction of single elements");
  const Desc result = plain(x.dtype(), shape);
  return execute(describe<dnnl::reduction>({}, kind, plain(x), result, static_cast<float>(p), 0.0F), r,
                 result, {{DNNL_ARG_SRC, x}});
}

Kernel reduction(Algorithm kind) {
  return [kind](const Replay& r) { return reduce(r, kind); };
}

Computed vector_norm(const Replay& r) {
  const double p = !r.arguments.has("p") || r.arguments.text("p") == "fro" ? 2 : r.arguments.real("p");
  if (!(p >= 1 && p < 100)) decline("no kernel for a norm of this order");
  return reduce(r, Algorithm::reduction_norm_lp_sum, p);
}

}  // namespace

Kernels normalization_kernels() {
  return {
    {"softmax", softmax(Algorithm::softmax_accurate, false)},
        {"softmax_backward", softmax(Algorithm::softmax_accurate, true)},
        {"log_softmax", softmax(Algorithm::softmax_log, false)},
        {"log_softmax_backward", softmax(Algorithm::softmax_log, true)},
        {"layer_norm", layer_norm(Flags::none)}, {"layer_norm_backward", layer_norm(Flags::none)},
        {"batch_norm", batch_norm}, {"batch_norm_backward", batch_norm},
#if OPCHECK_DNNL_AT_LEAST(3, 3)
        {"group_norm", group_norm},
#endif
#if OPCHECK_DNNL_AT_LEAST(3, 9)
        {"rms_norm", layer_norm(Flags::rms_norm)},
#endif
        {"sum", reduction(Algorithm::reduction_sum)}, {"mean", reduction(Algorithm::reduction_mean)},
        {"amax", reduction(Algorithm::reduction_max)}, {"amin", reduction(Algorithm::reduction_min)},
        {"norm", vector_norm},
  };
}

}  // namespace opcheck::onednn
