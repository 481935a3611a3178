// Scaled dot-product attention.

#include "ops/attention.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "ops/families.hpp"
#include "ops/host.hpp"
#include "ops/shapes.hpp"

namespace opcheck {
namespace {

/// Below this, fp32 has no digit left for the fraction of a score.
constexpr double kHugeMask = -0x1p23;

/// Softmax over keys. A row with every key masked gives zeros. `share`: the rows will be read column by
/// column.
Expr weights(const Expr& scores, bool share = false) {
  const auto row = [share](const Expr& statistic) { return share ? shared(statistic) : statistic; };
  const Expr peak = row(exact(max(scores, {-1})));
  const Expr all_masked = equal(peak, -kInfinity);
  const Expr shifted = scores - where(all_masked, 0, peak);
  // The error of the one largest score cancels in its own weight, and moves to the others.
  const Expr is_peak = equal(scores, peak);
  const Expr inexact_peak = where(all_masked, 0, max(where(is_peak, scores, -kInfinity), {-1}));
  const Expr is_only_peak = equal(scores, where(equal(sum(is_peak, {-1}) + all_masked, 1), peak, kNaN));
  // A gradient recomputes the scores, and then nothing cancels.
  const Expr e =
      exp(share ? shifted : budgeted_as(shifted, where(is_only_peak, exact(shifted), scores - inexact_peak)));
  return e * row(where(all_masked, 0, 1 / (sum(e, {-1}) + all_masked)));
}

/// p·v, where kernels store p first.
Expr weighted_values(const Expr& p, const Expr& v, DType dtype) {
  const Expr y = contract(p, v, Layout::plain, dtype);
  const Expr size = exact(p) + info(dtype).min_normal;
  const Expr worst = contract(exact(size), abs(v), Layout::plain, dtype);
  const Expr independent = sqrt(contract(exact(size * size), exact(v * v), Layout::plain, dtype));
  const Expr likely = abs(y) + kWeightSigmas * independent + kWeightsAlike * worst;
  return bounded(with_storage_error(y, where(less(likely, worst), likely, worst), dtype), max(abs(v), {-2}));
}

Expr statistic_of(const Expr& scores, RowStatistic which, DType dtype, const Expr& if_all_masked) {
  // Taken this way, the peak has its own error and not that of the scores near it.
  const Expr peak = max(where(equal(scores, max(scores, {-1})), scores, -kInfinity), {-1});
  const Expr total = sum(exp(scores - peak), {-1});
  // Kernels may add up the weights as they stored them.
  const Expr logsumexp = peak + log(stored_at_any_scale(total, dtype));
  return where(equal(exact(peak), -kInfinity), if_all_masked,
               which == RowStatistic::peak    ? peak
               : which == RowStatistic::total ? total
                                              : logsumexp);
}

Attention described(const Arguments& a) {
  if (a.real("dropout_p") != 0) decline_attention_with_dropout();
  Attention attention(a.tensor("query"), a.tensor("key"), a.tensor("value"),
                      a.has("scale") ? std::optional(a.real("scale")) : std::nullopt, a.dtype);
  if (a.has("attn_mask")) {
    const Tensor mask = a.tensor("attn_mask");
    is_float(mask.dtype()) ? attention.add(mask) : attention.hide(mask, false);
  }
  if (a.flag("is_causal")) attention.keep_band(kInfinity, 0);
  if (a.has("saved.output")) attention.take_saved(a.tensor("saved.output"), a.tensor("saved.logsumexp"));
  return attention;
}

/// A second output is the logsumexp of each query's scores.
Outputs attend(const Arguments& a) {
  const Attention attention = described(a);
  Outputs outputs = attention.result();
  if (const Tensor* claimed = claimed_output(a, 1)) {
    outputs.push_back(attention.statistic(RowStatistic::logsumexp, 1, claimed));
    outputs.back().shape.pop_back();
  }
  return outputs;
}

/// Kernels work in base 2, so they round the logarithm once more.
Expr recomputed_weights(const Expr& scores, const Expr& logsumexp) {
  return exp(scores - literal(where(equal(logsumexp, -kInfinity), 0, logsumexp)));
}

}  // namespace

void decline_attention_with_dropout() {
  throw Unsupported("attention with dropout is random, and its mask is not recorded",
                    "Capture it again with the attention's dropout set to 0");
}

Attention::Attention(Tensor q, Tensor k, Tensor v, std::optional<double> scale, DType result)
    : q_(std::move(q)),
      k_(std::move(k)),
      v_(std::move(v)),
      given_scale_(scale),
      dtype_(factor_dtype(q_, result)) {
  if (q_.rank() < 3 || k_.rank() < 3 || k_.extent(-3) <= 1 || q_.extent(-3) <= k_.extent(-3)) return;
  key_heads_ = k_.extent(-3);
  if (q_.extent(-3) % key_heads_ != 0)
    reject("{} query heads cannot share {} key heads", q_.extent(-3), key_heads_);
  if (v_.extent(-3) != key_heads_)
    decline("keys and values with different numbers of heads are not supported");
  for (Tensor* tensor : {&q_, &k_, &v_}) *tensor = grouped(*tensor);
}

/// Splits the head axis into [key head, query heads that share it].
Tensor Attention::grouped(const Tensor& tensor) const {
  if (key_heads_ == 0 || tensor.rank() < 3) return tensor;
  if (tensor.extent(-3) == 1 || tensor.extent(-3) == key_heads_) return tensor.unsqueezed(-3);
  Shape shape = tensor.shape();
  shape.end()[-3] /= key_heads_;
  shape.insert(shape.end() - 3, key_heads_);
  return tensor.reshaped(shape);
}

Shape Attention::ungrouped(Shape shape) const {
  if (key_heads_ == 0) return shape;
  shape.end()[-4] *= shape.end()[-3];
  shape.erase(shape.end() - 3);
  return shape;
}

void Attention::add(const Tensor& mask, double factor) {
  const Expr term = factor == 1 ? grouped(mask) : Expr(grouped(mask)) * factor;
  mask_ = mask_ ? *mask_ + term : term;
  added_masks_.emplace_back(mask, factor);
}

void Attention::hide(const Tensor& mask, bool where_set) {
  const Expr visible = mask_.value_or(0);
  mask_ = where_set ? where(grouped(mask), -kInfinity, visible) : where(grouped(mask), visible, -kInfinity);
}

void Attention::keep_band(double before, double after) { band_ = {before, after}; }

std::optional<Expr> Attention::bias() const {
  if (!band_) return mask_;
  const Expr query = positions({q_.extent(-2), 1});
  const Expr key = positions({k_.extent(-2)});
  const Expr causal = where(less(query + band_->after, key), -kInfinity, mask_.value_or(0));
  return band_->before < kInfinity ? where(less(key, query - band_->before), -kInfinity, causal) : causal;
}

void Attention::take_saved(const Tensor& result, const Tensor& logsumexp) {
  saved_ = {grouped(result), grouped(logsumexp.unsqueezed(-1))};
}

Expr Attention::scale() const {
  return given_scale_ ? Expr(*given_scale_) : literal(rsqrt(static_cast<double>(q_.extent(-1))));
}

Expr Attention::scores(const Expr& k, const std::optional<Expr>& added) const {
  const Expr scaled = contract(q_, k, Layout::transposed, dtype_) * scale();
  return added ? scaled + *added : scaled;
}

/// Whether some query sees only keys with a huge finite mask, as a padding token before the text does.
bool Attention::has_fully_masked_row() const {
  const Index queries = q_.extent(-2);
  const Index keys = k_.extent(-2);
  const Band band = band_.value_or(Band{kInfinity, kInfinity});
  const auto clamped = [keys](double key) { return static_cast<Index>(std::clamp<double>(key, 0, keys)); };
  for (const auto& [given, factor] : added_masks_) {
    Shape shape = given.shape();
    shape.resize(std::max<std::size_t>(shape.size(), 2) - 2);
    shape.insert(shape.end(), {queries, keys});
    if (!broadcasts_to(given.shape(), shape) || std::isnan(band.before + band.after)) continue;
    const Tensor mask = given.expanded(shape);
    for (Index start = 0; start < mask.size(); start += keys) {
      const Index query = start / keys % queries;
      const Index first = clamped(static_cast<double>(query) - band.before);
      const Index count = clamped(static_cast<double>(query) + band.after + 1) - first;
      double peak = -kInfinity;
      // A query nearly always sees itself or the first key, so those are tried first.
      for (Index i = 0; i < count && peak < kHugeMask; ++i) {
        const Index key =
            first + (i == 0 ? std::clamp<Index>(query + keys - queries - first, 0, count - 1) : i - 1);
        peak = std::max(peak, static_cast<double>(mask.at(start + key)) * factor);
      }
      if (count > 0) peak = std::max(peak, static_cast<double>(mask.at(start + first + count - 1)) * factor);
      if (peak < kHugeMask && std::isfinite(peak)) return true;
    }
  }
  return false;
}

/// A score that is below half a ULP of its mask is lost in the sum, and leaves no error either. Where that
/// happens to a whole row, every sound kernel weighs its keys alike.
Expr Attention::absorbed_scores(const Expr& k, const Expr& added) const {
  const Expr scaled = scores(k, std::nullopt);
  const double half_ulp = ulp(dtype_ == DType::fp64 ? DType::fp64 : DType::fp32, 1) / 4;
  const Expr is_absorbed = exact(less(abs(scaled), abs(added) * half_ulp));
  return where(is_absorbed, exact(added), scaled + added);
}

/// The weights that a gradient works with. In a fully masked row the logsumexp has absorbed the logarithm of
/// the number of keys, so a kernel that recomputes the weights from it gets 1 for each. One that keeps the
/// weights has 1/n. `other_way` gives the less likely of the two.
Expr Attention::gradient_weights(const Expr& k, bool other_way) const {
  const auto from_scores = [&](const Expr& s) {
    return saved_ ? recomputed_weights(s, never_cast(saved_->logsumexp)) : weights(s, true);
  };
  if (!has_fully_masked_row()) return from_scores(scores(k, bias()));
  const Expr s = absorbed_scores(k, bias().value());
  const Expr peak = shared(exact(max(s, {-1})));
  const Expr is_masked_row = exact(less(peak, kHugeMask) * less(-kInfinity, peak));
  const Expr in_masked_row = saved_.has_value() != other_way ? exp(s - peak) : weights(s, true);
  return where(is_masked_row, bounded(in_masked_row, 1), from_scores(s));
}

AttentionParts Attention::parts() const {
  const double factor = given_scale_.value_or(1 / std::sqrt(static_cast<double>(q_.extent(-1))));
  return {q_, k_, v_, factor, mask_, band_.value_or(Band{kInfinity, kInfinity}), dtype_};
}

Output Attention::with_shortcut(const Expr& formula, std::optional<RowStatistic> statistic) const {
  Output output(formula, ungrouped(formula.shape()));
  output.shortcut = attention_shortcut(formula, parts(), statistic);
  return output;
}

Output Attention::result() const {
  const std::optional<Expr> added = bias();
  const Expr s = scores(k_, added);
  const Expr y = weighted_values(weights(s), v_, dtype_);
  const bool absorbs = added && has_fully_masked_row();
  Output output = with_shortcut(
      absorbs ? weighted_values(weights(absorbed_scores(k_, *added)), v_, dtype_) : y, std::nullopt);
  if (added) {
    // A NaN or infinity behind the mask spreads through 0·NaN in some kernels, and is never read by others.
    const Expr hidden = broadcast(equal(*added, -kInfinity), s.shape());
    const Expr finite = less(abs(v_), kInfinity);
    const Expr clean = weighted_values(weights(where(hidden, -kInfinity, s)), where(finite, v_, 0), dtype_);
    output.also = where(contract(exact(1 - hidden), exact(1 - finite), Layout::plain, dtype_), y, clean);
  }
  return output;
}

/// As fused kernels do it: from the saved result, with the weights and the scores' gradient stored.
Expr Attention::gradient_formula(const Tensor& incoming, const std::string& argument, const Expr& k,
                                 const Expr& v, bool other_way) const {
  const Expr p = stored_at_any_scale(gradient_weights(k, other_way), dtype_);
  const auto summed = [&](const Expr& full, const Tensor& operand) {
    return full.shape() == operand.shape() ? full : sum_to(stored(full, dtype_), operand.shape());
  };
  if (argument == "value") return summed(contract(transpose(p), incoming, Layout::plain, dtype_), v_);
  const Expr forward = other_way ? stored_at_any_scale(gradient_weights(k, false), dtype_) : p;
  const Expr saved =
      saved_ ? saved_->result : shared(stored(contract(forward, v, Layout::plain, dtype_), dtype_));
  const Expr excess = contract(incoming, v, Layout::transposed, dtype_) - shared(sum(incoming * saved, {-1}));
  Expr of_scores = stored_at_any_scale(p * excess, dtype_);
  if (argument == "query") return summed(contract(of_scores, k, Layout::plain, dtype_) * scale(), q_);
  if (argument != "key") return of_scores;
  return summed(contract(transpose(of_scores), q_, Layout::plain, dtype_) * scale(), k_);
}

/// As a kernel gives it that never reads a hidden key: only queries that see a NaN or infinity pass it on.
Expr Attention::without_hidden_nan(const Expr& gradient, const Tensor& incoming,
                                   const std::string& argument) const {
  const auto finite = [](const Expr& x) { return exact(less(abs(x), kInfinity)); };
  const Expr clean = gradient_formula(incoming, argument, where(finite(k_), k_, 0), where(finite(v_), v_, 0));
  Shape pairs = incoming.shape();
  pairs.back() = k_.extent(-2);
  const Expr visible = broadcast(exact(1 - equal(*bias(), -kInfinity)), pairs);
  const Expr spoilt_keys = exact(max(1 - finite(k_), {-1}) + max(1 - finite(v_), {-1}));
  Expr spoilt = shared(exact(contract(visible, spoilt_keys, Layout::plain, dtype_)));
  if (argument == "key" || argument == "value")
    spoilt = contract(transpose(visible), spoilt, Layout::plain, dtype_);
  return where(exact(sum_to(spoilt, gradient.shape())), gradient, clean);
}

Output Attention::gradient(const Tensor& g, const std::string& argument) const {
  using Of = AttentionGradient::Of;
  const Tensor incoming = grouped(g);
  Output output = gradient_formula(incoming, argument, k_, v_);
  for (const auto& [name, of] : {std::pair("query", Of::query), {"key", Of::key}, {"value", Of::value}}) {
    if (argument == name)
      output.shortcut = attention_gradient_shortcut(output.value, parts(), {of, incoming, saved_});
  }
  if ((mask_ || band_) && !(all_finite(k_) && all_finite(v_)))
    output.also = without_hidden_nan(output.value, incoming, argument);
  else if (has_fully_masked_row())
    output.also = gradient_formula(incoming, argument, k_, v_, true);
  return output;
}

Output Attention::statistic(RowStatistic which, Index copies, const Tensor* claimed) const {
  const std::optional<Expr> added = bias();
  const Expr s = scores(k_, added);
  Shape shape = s.shape();
  shape.back() = copies;
  const bool fits = claimed != nullptr && claimed->size() == element_count(shape);
  const Expr any = fits ? Expr(claimed->reshaped(shape)) : broadcast(0, shape);
  Output output = with_shortcut(statistic_of(s, which, dtype_, any), which);
  if (added) output.also = statistic_of(where(equal(*added, -kInfinity), -kInfinity, s), which, dtype_, any);
  return output;
}

std::vector<Operator> attention_operators() {
  const auto gradient = [](const Arguments& a, const std::string& argument) {
    Output output = described(a).gradient(a.tensor("grad_output"), argument);
    if (argument == "attn_mask" && element_count(output.shape) != a.tensor(argument).size())
      decline("the gradient of a mask that is broadcast is not supported");
    return output;
  };
  return {Operator{"scaled_dot_product_attention",
                   "Tensor query, Tensor key, Tensor value, Tensor attn_mask=None, dropout_p=0, "
                   "is_causal=False, scale=None, enable_gqa=False",
                   attend, Yields::like_input, WideOperands::autocast}
              .with_gradient("query key value", gradient)};
}

}  // namespace opcheck
