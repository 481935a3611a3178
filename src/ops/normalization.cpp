// Softmax, and the layer, RMS, group and batch norms.

#include <numeric>

#include "base/errors.hpp"
#include "ops/operator.hpp"
#include "ops/shapes.hpp"

namespace opcheck {
namespace {

Expr shifted(const Expr& x, Index axis) { return x - exact(max(x, {axis})); }

Expr softmax(const Arguments& a) {
  const Index axis = softmax_axis(a);
  const Expr e = exp(shifted(a.tensor("input"), axis));
  return stored_at_any_scale(e, a.dtype) /
         sum(e, {axis});  // Kernels may keep e in the output until they scale it
}

Expr log_softmax(const Arguments& a) {
  const Index axis = softmax_axis(a);
  const Expr s = shifted(a.tensor("input"), axis);
  return s - log(sum(exp(s), {axis}));
}

Axes last_axes(int count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), -count);
  return axes;
}

Expr standardized(const Expr& x, const Axes& axes, double eps) {
  const Expr centre = mean(x, axes);
  // An error e in the mean adds only e² to the variance. Welford's running mean is rounded at each step too.
  const Expr offset = centre - exact(centre);
  const Expr deviation = x - literal(centre);
  return (x - centre) * rsqrt(mean(deviation * deviation, axes) + (offset * offset + eps));
}

/// x·weight + bias. `parameter` gives each its shape.
Expr affine(Expr x, const Arguments& a, const std::function<Tensor(const char*)>& parameter) {
  if (a.has("weight")) x = stored(x, a.dtype) * parameter("weight");
  if (a.has("bias")) x = stored(x, a.dtype) + parameter("bias");
  return x;
}

Expr affine_over_last_axes(const Expr& x, const Arguments& a) {
  const Shape shape(x.shape().end() - normalized_rank(a), x.shape().end());
  return affine(x, a, [&](const char* name) { return a.tensor(name).reshaped(shape); });
}

Expr layer_norm(const Arguments& a) {
  return affine_over_last_axes(standardized(a.tensor("input"), last_axes(normalized_rank(a)), a.real("eps")),
                               a);
}

Expr rms_norm(const Arguments& a) {
  const Expr x = a.tensor("input");
  return affine_over_last_axes(x * rsqrt(mean(x * x, last_axes(normalized_rank(a))) + a.real("eps")), a);
}

Tensor with_channels(const Arguments& a) {
  Tensor x = a.tensor("input");
  if (x.rank() < 2) reject("the input must be [batch, channels, ...], not {}", to_string(x.shape()));
  return x;
}

Output group_norm(const Arguments& a) {
  const Tensor x = with_channels(a);
  const Index channels = x.extent(1);
  const Index groups = a.integers("num_groups", 1, 1)[0];
  if (channels % groups != 0) reject("{} channels do not make {} groups", channels, groups);
  const Index positions = element_count(std::span(x.shape()).subspan(2));
  const Expr y =
      standardized(x.reshaped({x.extent(0), groups, channels / groups, positions}), {2, 3}, a.real("eps"));
  const auto by_group = [&](const char* name) {
    return per_channel(a, name, channels, 0).reshaped({groups, channels / groups, 1});
  };
  return {affine(y, a, by_group), x.shape()};
}

Expr batch_norm(const Arguments& a) {
  const Tensor x = with_channels(a);
  const auto by_channel = [&](const char* name) { return per_channel(a, name, x.extent(1), x.rank() - 2); };
  if (uses_batch_statistics(a)) {
    Axes axes = last_axes(x.rank() - 2);
    axes.push_back(0);
    return affine(standardized(x, axes, a.real("eps")), a, by_channel);
  }
  // Kernels fold the running statistics into x·scale + shift, whose terms cancel where x is near the mean.
  const Expr running_mean = by_channel("running_mean");
  const Expr deviation = with_library_error(x - running_mean, running_mean);
  return affine(deviation * rsqrt(by_channel("running_var") + a.real("eps")), a, by_channel);
}

Guess usual_epsilons() { return {"eps", {1e-5, 1e-6, 1e-12, 1e-3, 1e-4, 1e-7, 1e-8, 1e-9}}; }

std::vector<Guess> layer_norm_guesses(const Arguments& a, bool from_module) {
  if (!from_module) return {};
  if (a.has("weight")) return {usual_epsilons()};
  Guess spans{"normalized_shape", {}};
  const Shape shape = a.tensor("input").shape();
  for (auto first = shape.end(); first != shape.begin();)
    spans.values.emplace_back(Shape(--first, shape.end()));
  return {spans, usual_epsilons()};
}

/// PyTorch's default has been the machine epsilon of the input's dtype, and that of fp32.
std::vector<Guess> rms_norm_guesses(const Arguments& a, bool from_module) {
  std::vector<Guess> guesses = from_module ? layer_norm_guesses(a, true) : std::vector<Guess>{{"eps", {}}};
  const DType dtype = a.tensor("input").dtype();
  if (is_16_bit_float(dtype)) guesses.back().values.emplace_back(ulp(DType::fp32, 1));
  guesses.back().values.emplace_back(ulp(dtype, 1));
  return guesses;
}

std::vector<Guess> group_norm_guesses(const Arguments& a, bool from_module) {
  if (!from_module) return {};
  Guess divisors{"num_groups", {}};
  const Index channels = with_channels(a).extent(1);
  for (Index groups = 1; groups <= std::min<Index>(channels, 1 << 16); ++groups) {
    if (channels % groups == 0) divisors.values.emplace_back(groups);
  }
  return {divisors, usual_epsilons()};
}

std::vector<Guess> softmax_guesses(const Arguments& a, bool from_module) {
  if (!from_module) return {};
  Guess axes{"dim", {}};
  for (Index axis = -1; axis >= -a.tensor("input").rank(); --axis) axes.values.emplace_back(axis);
  return {axes};
}

Operator softmax_operator(std::string name, Formula formula) {
  return {.name = std::move(name),
          .signature = "Tensor input, dim=-1, dtype=None",
          .formula = std::move(formula),
          .wide_operands = WideOperands::autocast,
          .guesses = softmax_guesses};
}

}  // namespace

std::vector<Operator> normalization_operators() {
  return {
      softmax_operator("softmax", softmax),
      softmax_operator("log_softmax", log_softmax),
      {.name = "layer_norm",
       .signature = "Tensor input, normalized_shape=None, Tensor weight=None, Tensor bias=None, eps=1e-5",
       .formula = layer_norm,
       .yields = Yields::like_input,
       .guesses = layer_norm_guesses},
      {.name = "rms_norm",
       .signature = "Tensor input, normalized_shape=None, Tensor weight=None, eps=None",
       .formula = rms_norm,
       .yields = Yields::like_input,
       .guesses = rms_norm_guesses},
      {.name = "group_norm",
       .signature = "Tensor input, num_groups, Tensor weight=None, Tensor bias=None, eps=1e-5",
       .formula = group_norm,
       .yields = Yields::like_input,
       .guesses = group_norm_guesses},
      {.name = "batch_norm",
       .signature = "Tensor input, Tensor running_mean=None, Tensor running_var=None, Tensor weight=None, "
                    "Tensor bias=None, training=False, momentum=0.1, eps=1e-5",
       .formula = batch_norm,
       .yields = Yields::like_input},
  };
}

}  // namespace opcheck
