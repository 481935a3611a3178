// Scaled dot-product attention, as PyTorch defines it.

#include <limits>

#include "base/errors.hpp"
#include "ops/operator.hpp"
#include "ops/shapes.hpp"

namespace opcheck {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// Splits the head axis into [key head, query heads that share it].
Tensor grouped(const Tensor& tensor, Index key_heads) {
  if (tensor.rank() < 3 || tensor.extent(-3) == 1 || tensor.extent(-3) == key_heads)
    return tensor.unsqueezed(-3);
  Shape shape = tensor.shape();
  shape.end()[-3] /= key_heads;
  shape.insert(shape.end() - 3, key_heads);
  return tensor.reshaped(shape);
}

/// Softmax over keys. A row with every key masked gives zeros.
Expr weights(const Expr& scores, DType storage) {
  const Expr peak = exact(max(scores, {-1}));
  const Expr all_masked = equal(peak, -kInfinity);
  // The largest score's error cancels in its own weight, and moves to the others.
  const Expr is_peak = equal(scores, where(all_masked, kNaN, peak));
  const Expr inexact_peak = where(all_masked, 0, max(where(is_peak, scores, -kInfinity), {-1}));
  const Expr e = exp(budgeted_as(scores - where(all_masked, 0, peak),
                                 where(is_peak, exact(scores - peak), scores - inexact_peak)));
  return stored_at_any_scale(e * where(all_masked, 0, 1 / (sum(e, {-1}) + all_masked)), storage);
}

Output attention(const Arguments& a) {
  if (a.real("dropout_p") != 0) decline("attention with dropout is random, and its mask is not recorded");
  Tensor q = a.tensor("query");
  Tensor k = a.tensor("key");
  Tensor v = a.tensor("value");
  std::optional<Tensor> mask;
  if (a.has("attn_mask")) mask = a.tensor("attn_mask");
  const Index queries = q.extent(-2);
  const Index keys = k.extent(-2);
  const DType dtype = factor_dtype(q, a.dtype);

  const bool shares_heads = q.rank() > 2 && k.rank() > 2 && k.extent(-3) > 1 && q.extent(-3) > k.extent(-3);
  if (shares_heads) {
    const Index key_heads = k.extent(-3);
    if (q.extent(-3) % key_heads != 0)
      reject("{} query heads cannot share {} key heads", q.extent(-3), key_heads);
    if (v.extent(-3) != key_heads)
      decline("keys and values with different numbers of heads are not supported");
    for (Tensor* tensor : {&q, &k, &v}) *tensor = grouped(*tensor, key_heads);
    if (mask && mask->rank() > 2) mask = grouped(*mask, key_heads);
  }

  const Expr scale =
      a.has("scale") ? Expr(a.real("scale")) : literal(rsqrt(static_cast<double>(q.extent(-1))));
  const Expr scores = contract(q, k, Layout::transposed, dtype) * scale;
  std::optional<Expr> bias;
  if (mask) bias = is_float(mask->dtype()) ? Expr(*mask) : where(*mask, 0, -kInfinity);
  if (a.flag("is_causal"))
    bias = where(less(positions({queries, 1}), positions({keys})), -kInfinity, bias.value_or(0));

  Output output = contract(weights(bias ? scores + *bias : scores, dtype), v, Layout::plain, dtype);
  if (bias) {
    // A NaN or infinity behind the mask spreads through 0·NaN in some kernels, and is never read by others.
    const Expr hidden = broadcast(equal(*bias, -kInfinity), scores.shape());
    const Expr finite = less(abs(v), kInfinity);
    const Expr clean = contract(weights(where(hidden, -kInfinity, scores + *bias), dtype),
                                where(finite, v, 0), Layout::plain, dtype);
    output.also = where(contract(exact(1 - hidden), exact(1 - finite), Layout::plain, dtype),
                        output.value + kNaN, clean);
  }
  if (shares_heads) {
    output.shape.end()[-4] *= output.shape.end()[-3];
    output.shape.erase(output.shape.end() - 3);
  }
  return output;
}

}  // namespace

std::vector<Operator> attention_operators() {
  return {{"scaled_dot_product_attention",
           "Tensor query, Tensor key, Tensor value, Tensor attn_mask=None, dropout_p=0, is_causal=False, "
           "scale=None, "
           "enable_gqa=False",
           attention, Yields::like_input, WideOperands::autocast}};
}

}  // namespace opcheck
