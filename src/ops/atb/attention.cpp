// Attention over sequences of different lengths, and rotary embedding.

#include <algorithm>
#include <limits>

#include "base/errors.hpp"
#include "ops/atb/families.hpp"
#include "ops/atb/host.hpp"

namespace opcheck::atb {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Operands are [sequence, head, token, size]. Inside, the head axis is [key head, query head that shares
/// it].
class Attention {
 public:
  explicit Attention(const Arguments& a) : a_(a), query_(operand("query")), key_(operand("key")) {
    if (key_.extent(1) == 0 || query_.extent(1) % key_.extent(1) != 0)
      reject("{} query heads cannot share {} key heads", query_.extent(1), key_.extent(1));
    if (!is_float(query_.dtype())) decline("attention with integer queries is not supported");
    if (a.has("running") && std::ranges::count(integers_in(a.tensor("running")), 0) > 0)
      decline("some sequences of the batch did not run, and their results are not defined");
  }

  [[nodiscard]] Output result() const {
    const Expr key_count = lengths("key_lengths");
    const Expr query_count = lengths("query_lengths");
    const Expr query = positions({query_.extent(2), 1});
    const Expr key = positions({key_.extent(2)});
    Expr s = where(less(key, key_count), scores(), -kInfinity);
    // The last query sees all keys.
    if (is_causal()) s = where(less(exact(query + key_count - query_count), key), -kInfinity, s);
    const Expr peak = exact(max(s, {-1}));
    const Expr blind = equal(peak, -kInfinity);
    const Expr e = exp(s - where(blind, 0, peak));
    const Expr weights = stored_at_any_scale(e / (sum(e, {-1}) + blind), query_.dtype());
    const Expr y = contract(weights, cache("value"), Layout::plain, query_.dtype());
    const Expr is_token = less(query, query_count);
    Output output(where(is_token, y, 0),
                  {query_.extent(0), query_.extent(1), query_.extent(2), y.shape().back()});
    // Where the mask hides every key, kernels give zeros or NaN.
    if (a_.has("mask"))
      output.also = where(blind * is_token, std::numeric_limits<double>::quiet_NaN(), output.value);
    return output;
  }

 private:
  [[nodiscard]] Tensor operand(const std::string& name) const {
    Tensor tensor = a_.tensor(name);
    if (tensor.rank() != 4)
      reject("'{}' must have four axes, not the shape {}", name, to_string(tensor.shape()));
    return tensor;
  }

  [[nodiscard]] Tensor grouped(const Tensor& t) const {
    const Index key_heads = key_.extent(1);
    if (t.extent(1) == 1 || t.extent(1) == key_heads) return t.unsqueezed(2);
    return t.reshaped({t.extent(0), key_heads, t.extent(1) / key_heads, t.extent(2), t.extent(3)});
  }

  [[nodiscard]] Expr lengths(const std::string& name) const {
    return exact(a_.tensor(name).reshaped({query_.extent(0), 1, 1, 1, 1}));
  }

  /// Keys or values. Those of an int8 cache are restored to the queries' dtype, in which they are multiplied.
  [[nodiscard]] Expr cache(const std::string& side) const {
    const Tensor held = grouped(operand(side));
    if (!a_.has(side + "_scale")) return held;
    const auto by_channel = [&](const std::string& name) {
      return a_.tensor(name).reshaped({held.extent(1), 1, 1, held.extent(4)});
    };
    const Expr shifted = a_.has(side + "_offset") ? Expr(held) + by_channel(side + "_offset") : Expr(held);
    return stored(shifted * by_channel(side + "_scale"), query_.dtype());
  }

  [[nodiscard]] bool mask_is_short() const {
    return a_.has("mask") && a_.flag("short_mask_is_causal") && operand("mask").extent(3) < key_.extent(2);
  }

  [[nodiscard]] bool is_causal() const { return a_.flag("is_causal") || mask_is_short(); }

  /// The mask's top left corner. With "mask_marks", it holds 1 where a key is hidden.
  [[nodiscard]] Expr bias() const {
    constexpr double kHidden = -3e38;
    Tensor mask = operand("mask").sliced(3, 0, key_.extent(2));
    for (const int axis : {0, 2}) {
      if (mask.extent(axis) != 1) mask = mask.sliced(axis, 0, query_.extent(axis));
    }
    const Expr values = grouped(mask);
    return a_.flag("mask_marks") ? where(less(0, values), kHidden, values) : values;
  }

  [[nodiscard]] Expr scores() const {
    const DType dtype = query_.dtype();
    const auto kept = [&](const Expr& x) {
      return stored(x, a_.flag("fp16_scores") && dtype == DType::fp16 ? dtype : DType::fp32);
    };
    const auto scaled = [&](const Expr& x) { return a_.real("scale") == 1 ? x : kept(x * a_.real("scale")); };
    Expr q = grouped(query_);
    if (a_.real("query_scale") != 1) q = stored(q * a_.real("query_scale"), dtype);
    Expr s = kept(contract(q, cache("key"), Layout::transposed, dtype));
    if (!a_.flag("scale_last")) s = scaled(s);
    if (a_.has("low")) s = clamped(s, a_.real("low"), a_.real("high"));
    if (a_.has("mask") && !mask_is_short()) s = kept(s + bias());
    return a_.flag("scale_last") ? scaled(s) : s;
  }

  const Arguments& a_;
  Tensor query_;
  Tensor key_;
};

Output attention(const Arguments& a) { return Attention(a).result(); }

/// Upstream's references differ on whether the scale comes before the clamp and the mask, or after them.
std::vector<Guess> attention_guesses(const Arguments& a, bool) {
  if (a.real("scale") == 1 || (!a.has("mask") && !a.has("low"))) return {};
  return {{"scale_last", {false, true}}};
}

/// x·cos + rot(x)·sin, where rot turns each pair (a, b) of neighbouring chunks of a head into (−b, a).
Outputs rope(const Arguments& a) {
  const Index size = a.tensor("cos").extent(-1);
  const Index chunks = a.integers("chunks", 1, 2)[0];
  if (size == 0 || chunks % 2 != 0 || size % chunks != 0)
    decline("a table of {} angles for {} chunks is not a known form", size, chunks);
  const Index tokens = a.tensor("cos").size() / size;
  const auto in_pairs = [&](const Tensor& t) {
    return t.reshaped({tokens, t.size() / std::max<Index>(tokens * size, 1), chunks / 2, 2, size / chunks});
  };
  Outputs outputs;
  for (const char* name : {"query", "key"}) {
    const Tensor x = a.tensor(name);
    const bool by_head = x.rank() == 4;
    if (x.extent(0) * (by_head ? x.extent(1) : 1) != tokens || (x.rank() > 2 && x.extent(-1) != size))
      decline("a table of shape {} for a {} of shape {} is not a known form",
              to_string(a.tensor("cos").shape()), name, to_string(x.shape()));
    const Expr partner = in_pairs(x).sliced(3, 1, 2, -1);
    const Expr rotated = where(positions({2, 1}), partner, -partner);
    outputs.emplace_back(Expr(in_pairs(x)) * in_pairs(a.tensor("cos")) + rotated * in_pairs(a.tensor("sin")),
                         x.shape());
  }
  return outputs;
}

/// d·(cos + concat(second half of sin, −first half)), with each token's row taken by its place in its
/// sequence.
Outputs rope_grad(const Arguments& a) {
  const Shape lengths = a.integers("lengths");
  if (lengths.empty()) reject("'lengths' must list at least one sequence");
  const Index tokens = total_of(lengths);
  const Index half = a.tensor("cos").extent(-1) / 2;
  const auto table = [&](const char* name) {
    std::vector<Tensor> parts;
    for (const Index length : lengths) parts.push_back(a.tensor(name).sliced(0, 0, length));
    return joined(parts, 0).reshaped({tokens, 1, 2, half});
  };
  const Expr swapped = table("sin").sliced(2, 1, 2, -1);
  const Expr factor = table("cos") + where(positions({2, 1}), -swapped, swapped);
  Outputs outputs;
  for (const char* name : {"query", "key"}) {
    const Tensor d = a.tensor(name);
    outputs.emplace_back(
        d.reshaped({tokens, d.size() / std::max<Index>(tokens * 2 * half, 1), 2, half}) * factor, d.shape());
  }
  return outputs;
}

}  // namespace

std::vector<Operator> attention_family() {
  return {
      {.name = "atb_attention",
       .signature = "Tensor query, Tensor key, Tensor value, Tensor query_lengths, Tensor key_lengths, "
                    "Tensor mask=None, Tensor running=None, Tensor key_scale=None, Tensor key_offset=None, "
                    "Tensor value_scale=None, Tensor value_offset=None, scale=1, query_scale=1, low=None, "
                    "high=None, is_causal=False, short_mask_is_causal=False, mask_marks=False, "
                    "fp16_scores=False, scale_last=False",
       .formula = attention,
       .yields = Yields::like_input,
       .guesses = attention_guesses},
      {"atb_rope", "Tensor query, Tensor key, Tensor cos, Tensor sin, chunks=4", rope, Yields::like_input},
      {"atb_rope_grad", "Tensor query, Tensor key, Tensor cos, Tensor sin, lengths", rope_grad,
       Yields::like_input},
  };
}

}  // namespace opcheck::atb
