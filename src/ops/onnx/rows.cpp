// Reductions, norms, fused products and attention.

#include <numeric>

#include "base/errors.hpp"
#include "ops/host.hpp"
#include "ops/onnx/families.hpp"
#include "ops/shapes.hpp"

namespace opcheck::onnx {
namespace {

Output reduce(const Arguments& a) {
  const Expr x = a.tensor("input");
  const Axes axes = reduced_axes(a, x.rank());
  const Shape shape = reduced_shape(a, x.shape(), axes);
  const std::string function = a.text("function");
  if (function == "sum_square") return {sum(stored(x * x, a.dtype), axes), shape};
  if (function == "log_sum") return {log(stored(sum(x, axes), a.dtype)), shape};
  if (function == "integer_mean") return {trunc(mean(x, axes)), shape};
  if (function != "prod") reject("there is no reduction '{}'", function);
  return by_general("prod", a)[0];
}

Expr running_sum(const Arguments& a) {
  const Tensor x = a.tensor("input");
  const Index axis = a.integer("dim");
  const Index length = x.extent(axis);
  const bool reverse = a.flag("reverse");
  Shape table(length);
  for (Index i = 0; i < length; ++i)
    table[i] = (reverse ? length - 1 - i : i) - (a.flag("exclusive") ? 1 : 0);
  return take(cumsum(reverse && length > 0 ? x.sliced(axis, length - 1, length, -1) : x, axis), axis, table);
}

/// The result, the mean, the inverse deviation, and the sum that was normalised. An RMS norm has a mean of 0.
Outputs layer_norm(const Arguments& a) {
  Expr x = a.tensor("input");
  for (const char* name : {"skip", "skip_bias"}) {
    if (a.has(name)) x = stored(x + a.tensor(name), a.dtype);
  }
  Axes axes(x.rank() - normalize_axis(a.integer("dim"), x.rank()));
  std::iota(axes.begin(), axes.end(), -std::ssize(axes));
  const Moments moments(x, axes, static_cast<double>(sum(x, axes).node()->terms));
  const bool centred = a.flag("centred");
  const Expr scale = rsqrt((centred ? moments.variance : mean(x * x, axes)) + a.real("eps"));
  Expr y = stored((centred ? x - moments.centre : x) * scale, a.tensor("input").dtype()) * a.tensor("weight");
  if (a.has("bias")) y = stored(y, a.dtype) + a.tensor("bias");
  return listed_results({y, centred ? moments.centre : broadcast(0, scale.shape()), scale, x}, a);
}

/// The running variance takes the batch's biased variance, and the momentum weighs the old value.
Outputs training_batch_norm(const Arguments& a) {
  const Output y = by_general("batch_norm", a.with({{"training", true}}))[0];
  const Expr x = a.tensor("input");
  Axes axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(axes.begin() + 1);
  const Moments moments(x, axes, static_cast<double>(sum(x, axes).node()->terms));
  const auto running = [&](const char* name, const Expr& current) {
    const Tensor old = a.tensor(name);
    const Expr momentum = a.real("momentum");
    return stored(old * momentum, old.dtype()) +
           stored(reshape(current, old.shape()) * (1 - momentum), old.dtype());
  };
  return listed_results(
      {y, running("running_mean", moments.centre), running("running_var", moments.variance)}, a);
}

Expr local_response_norm(const Arguments& a) {
  const Tensor x = a.tensor("input");
  const Index size = a.integers("size", 1, 1)[0];
  Segments neighbours;
  for (Index c = 0; c < x.extent(1); ++c) {
    for (Index i = std::max<Index>(c - (size - 1) / 2, 0); i <= std::min(c + size / 2, x.extent(1) - 1); ++i)
      neighbours.positions.push_back(i);
    neighbours.close();
  }
  const Expr squares = combine(Expr(x) * x, 1, neighbours);
  return x /
         pow(a.real("bias") + Expr(a.real("alpha")) / static_cast<double>(size) * squares, a.real("beta"));
}

Outputs cross_entropy(const Arguments& a) {
  return {by_general("cross_entropy", a)[0], log_softmax_along(a.tensor("input"), 1)};
}

Output fused_matmul(const Arguments& a) {
  const Output product = multiply(a.tensor("input"), a.tensor("other"), a.dtype);
  const double scale = a.real("scale");
  if (!a.has("bias")) return {activated(stored(product.value, a.dtype) * scale, a), product.shape};
  const Expr addend = a.tensor("bias").expanded(product.shape).reshaped(product.value.shape());
  return {activated(accumulate(product.value, addend * a.real("bias_scale"), a.dtype, scale), a),
          product.shape};
}

/// [batch, head, token, width], from that or from [batch, token, heads × width].
Tensor by_head(const Arguments& a, const char* name, const char* count) {
  Tensor x = a.tensor(name);
  if (x.rank() == 4) return x;
  if (x.rank() != 3) reject("'{}' must have 3 or 4 axes", name);
  const Index heads = a.integers(count, 1, 1)[0];
  return x.reshaped({x.extent(0), x.extent(1), heads, x.extent(2) / heads}).transposed(1, 2);
}

/// A result of [batch, head, token, width], in the layout of an input of `rank` axes.
Output like_input(const Expr& y, int rank) {
  const Shape& shape = y.shape();
  if (rank == 4) return {y};
  Output output(y, {shape[0], shape[2], shape[1] * shape[3]});
  output.value = y;
  output.split = {shape[0], shape[2], shape[1], shape[3]};
  output.order = {0, 2, 1, 3};
  return output;
}

/// Keys beyond the end of a mask are hidden.
Expr masked(Expr scores, const Arguments& a, Index past) {
  const Expr key = positions({scores.shape()[3]});
  if (a.has("attn_mask")) {
    const Tensor mask = a.tensor("attn_mask");
    Shape table(scores.shape()[3]);
    for (Index i = 0; i < std::ssize(table); ++i) table[i] = i < mask.extent(-1) ? i : -1;
    const Expr full = take(mask, -1, table);
    scores = mask.dtype() == DType::boolean ? where(full, scores, -kInfinity)
                                            : where(less(key, static_cast<double>(mask.extent(-1))),
                                                    stored(scores + full, a.dtype), -kInfinity);
  }
  if (a.flag("is_causal")) {
    const Expr last = exact(positions({scores.shape()[2], 1}) + static_cast<double>(past));
    scores = where(less(last, key), -kInfinity, scores);
  }
  if (!a.has("key_lengths")) return scores;
  return where(less(key, a.tensor("key_lengths").reshaped({scores.shape()[0], 1, 1, 1})), scores, -kInfinity);
}

/// ONNX defines it as separate steps in the data's own dtype, so each of them may be stored.
Outputs attention(const Arguments& a) {
  const Tensor q = by_head(a, "query", "q_num_heads");
  const auto present = [&](const char* name, const char* past) {
    const Tensor fresh = by_head(a, name, "kv_num_heads");
    return a.has(past) ? joined({a.tensor(past), fresh}, 2) : fresh;
  };
  const Tensor k = present("key", "past_key");
  const Tensor v = present("value", "past_value");
  const auto for_each_query_head = [&](const Tensor& x) {
    if (x.extent(1) == 0 || q.extent(1) % x.extent(1) != 0)
      reject("{} query heads cannot share {} key heads", q.extent(1), x.extent(1));
    std::vector<Shape> offsets;
    offsets.reserve(4);
    for (int axis = 0; axis < 4; ++axis)
      offsets.push_back(merged_offsets({{x.extent(axis), x.strides()[axis]}}));
    offsets[1] = outer_sum(offsets[1], Shape(q.extent(1) / x.extent(1)));
    return gathered(x, offsets);
  };
  const Expr scale = a.has("scale") ? a.real("scale") : literal(rsqrt(static_cast<double>(q.extent(3))));
  const Expr products =
      contract(stored_at_any_scale(q, a.dtype), stored_at_any_scale(for_each_query_head(k), a.dtype),
               Layout::transposed, a.dtype);
  std::vector<Expr> stages{stored(products * scale, a.dtype)};
  const double cap = a.real("softcap");
  stages.push_back(cap > 0 ? stored(tanh(stages[0] / cap) * cap, a.dtype) : stages[0]);
  stages.push_back(masked(stages[1], a, a.has("past_key") ? a.tensor("past_key").extent(2) : 0));
  const DType precision = parse_dtype(a.text("softmax_precision")).value_or(a.dtype);
  stages.push_back(stored(softmax_along(stored(stages[2], precision), -1, precision), a.dtype));
  const Index mode = a.integer("qk_matmul_output_mode");
  if (mode < 0 || mode > 3) decline("the qk_matmul_output_mode {} is not supported", mode);

  // A query that sees no key gives NaN by the formula, and zeros in most kernels.
  const Expr blind = equal(exact(max(stages[2], {-1})), -kInfinity);
  Output y = like_input(contract(stages[3], for_each_query_head(v), Layout::plain, a.dtype),
                        a.tensor("query").rank());
  Output scores = stages[mode];
  // Kernels may hide a key behind the lowest finite number.
  if (mode == 2) scores.also = maximum(stages[2], -info(a.dtype).max);
  if (a.has("attn_mask") || a.has("key_lengths")) {
    y.also = where(blind, 0, y.value);
    if (mode == 3) scores.also = where(blind, 0, stages[3]);
  }
  return listed_results({y, exactly(Expr(k)), exactly(Expr(v)), scores}, a);
}

/// Turns the first "rotary_dim" elements of each head. The tables hold one angle for each pair.
Output rotary_embedding(const Arguments& a) {
  const Tensor x = by_head(a, "input", "num_heads");
  const Index width = x.extent(3);
  const Index turned = a.integer("rotary_dim") > 0 ? a.integer("rotary_dim") : width;
  if (turned % 2 != 0 || turned > width) reject("{} of {} elements cannot be turned in pairs", turned, width);
  const bool interleaved = a.flag("interleaved");
  Shape partners(width, -1);
  Shape angles(width, -1);
  std::vector<double> signs(width);
  for (Index i = 0; i < turned; ++i) {
    partners[i] = interleaved ? i ^ 1 : (i + turned / 2) % turned;
    angles[i] = interleaved ? i / 2 : i % (turned / 2);
    signs[i] = partners[i] > i ? -1 : 1;
  }
  const auto table = [&](const char* name) {
    const Tensor cache = a.tensor(name);
    if (!a.has("position_ids")) return take(cache.unsqueezed(1), -1, angles);
    const Tensor ids = a.tensor("position_ids");
    Shape rows = integers_of(ids);
    for (Index& row : rows) row = from_front(row, cache.extent(0));
    return reshape(take(take(cache, 0, rows), -1, angles), {ids.extent(0), 1, ids.extent(-1), width});
  };
  const Expr sign = constants(Tensor::of(DType::int8, {width}, signs));
  const Expr y =
      stored(x * table("cos"), a.dtype) + stored(take(x, -1, partners) * sign * table("sin"), a.dtype);
  return like_input(where(sign, y, x), a.tensor("input").rank());
}

}  // namespace

std::vector<Operator> row_family() {
  return {
      {"onnx_reduce", "Tensor input, function, dim=None, keepdim=False", reduce, Yields::promoted},
      {"onnx_cumsum", "Tensor input, dim, exclusive=False, reverse=False", running_sum, Yields::promoted},
      {"onnx_layer_norm",
       "Tensor input, Tensor weight, Tensor bias=None, Tensor skip=None, Tensor skip_bias=None, dim=-1, "
       "eps=1e-5, centred=True, results=None",
       layer_norm, Yields::like_input},
      {"onnx_batch_norm",
       "Tensor input, Tensor running_mean, Tensor running_var, Tensor weight, Tensor bias, momentum=0.9, "
       "eps=1e-5, results=None",
       training_batch_norm, Yields::like_input},
      {"onnx_lrn", "Tensor input, size, alpha=1e-4, beta=0.75, bias=1", local_response_norm},
      {"onnx_cross_entropy",
       "Tensor input, Tensor target, Tensor weight=None, ignore_index=-100, reduction=mean", cross_entropy,
       Yields::like_input},
      {"onnx_matmul",
       "Tensor input, Tensor other, Tensor bias=None, scale=1, bias_scale=1, activation=None, alpha=None, "
       "beta=None",
       fused_matmul},
      {"onnx_attention",
       "Tensor query, Tensor key, Tensor value, Tensor attn_mask=None, Tensor past_key=None, "
       "Tensor past_value=None, Tensor key_lengths=None, is_causal=False, scale=None, softcap=0, "
       "q_num_heads=None, kv_num_heads=None, softmax_precision=None, qk_matmul_output_mode=0, results=None",
       attention, Yields::like_input},
      {"onnx_rotary_embedding",
       "Tensor input, Tensor cos, Tensor sin, Tensor position_ids=None, interleaved=False, rotary_dim=0, "
       "num_heads=None",
       rotary_embedding, Yields::like_input},
  };
}

}  // namespace opcheck::onnx
