// Scaled dot-product attention.

#include "ops/attention.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "ops/families.hpp"
#include "ops/shapes.hpp"

namespace opcheck {
namespace {

Expr statistic_of(const Expr& scores, RowStatistic which, DType dtype, const Expr& if_all_masked,
                  const std::optional<Expr>& sinks = std::nullopt) {
  // Taken this way, the peak has its own error and not that of the scores near it.
  const Expr of_keys = max(where(equal(scores, max(scores, {-1})), scores, -kInfinity), {-1});
  const Expr peak = sinks ? maximum(of_keys, *sinks) : of_keys;
  Expr total = sum(exp(scores - peak), {-1});
  if (sinks) total = total + exp(*sinks - peak);
  // Kernels may add up the weights as they stored them.
  const Expr logsumexp = peak + log(stored_at_any_scale(total, dtype));
  return where(equal(exact(of_keys), -kInfinity), if_all_masked,
               which == RowStatistic::peak    ? peak
               : which == RowStatistic::total ? total
                                              : logsumexp);
}

Attention described(const Arguments& a) {
  Attention attention(a.expr("query"), a.expr("key"), a.expr("value"),
                      a.has("scale") ? std::optional(a.real("scale")) : std::nullopt, a.dtype);
  if (a.has("attn_mask")) {
    const TypedExpr mask = a.expr("attn_mask");
    is_float(mask.dtype()) ? attention.add(mask) : attention.hide(mask, false);
  }
  if (a.flag("is_causal")) attention.keep_band(kInfinity, 0);
  if (a.has("saved.output")) attention.take_saved(a.expr("saved.output"), a.expr("saved.logsumexp"));
  attention.drop_out(a.real("dropout_p"), a, [](const TypedExpr& x, const std::string&) { return x; });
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

}  // namespace

Attention::Attention(TypedExpr q, TypedExpr k, TypedExpr v, std::optional<double> scale, DType result,
                     AttentionStorage storage)
    : q_(std::move(q)),
      k_(std::move(k)),
      v_(std::move(v)),
      given_scale_(scale),
      dtype_(factor_dtype(q_, result)),
      storage_(storage) {
  if (q_.rank() < 3 || k_.rank() < 3 || k_.extent(-3) <= 1 || q_.extent(-3) <= k_.extent(-3)) return;
  key_heads_ = k_.extent(-3);
  if (q_.extent(-3) % key_heads_ != 0)
    reject("{} query heads cannot share {} key heads", q_.extent(-3), key_heads_);
  if (v_.extent(-3) != key_heads_)
    decline("keys and values with different numbers of heads are not supported");
  for (TypedExpr* operand : {&q_, &k_, &v_}) *operand = grouped(*operand);
}

/// Splits the head axis into [key head, query heads that share it].
TypedExpr Attention::grouped(const TypedExpr& x) const {
  if (key_heads_ == 0 || x.rank() < 3) return x;
  if (x.extent(-3) == 1 || x.extent(-3) == key_heads_) return x.unsqueezed(-3);
  Shape shape = x.shape();
  shape.end()[-3] /= key_heads_;
  shape.insert(shape.end() - 3, key_heads_);
  return x.reshaped(shape);
}

Shape Attention::ungrouped(Shape shape) const {
  if (key_heads_ == 0) return shape;
  shape.end()[-4] *= shape.end()[-3];
  shape.erase(shape.end() - 3);
  return shape;
}

void Attention::cap_scores(double cap) {
  cap_ = cap;
  // FlashAttention's 16-bit kernels use the GPU's approximate tanh, which has 11 bits.
  limit_ = [cap, is_narrow = is_16_bit_float(dtype_)](const Expr& scores) {
    const Expr squashed = tanh(scores / cap);
    return (is_narrow ? stored_at_any_scale(squashed, DType::fp16) : squashed) * cap;
  };
}

void Attention::add_sinks(const TypedExpr& sinks) {
  const Index heads = q_.rank() < 3 ? 1 : ungrouped(q_.shape()).end()[-3];
  sinks_ = grouped(sinks.expanded({heads}).reshaped({heads, 1, 1}));
}

void Attention::add_position_bias(const TypedExpr& of_heads, const std::function<Expr(const Expr&)>& bias) {
  const Expr term = bias(grouped(of_heads));
  mask_ = mask_ ? *mask_ + term : term;
}

void Attention::add(const TypedExpr& mask, double factor) {
  const Expr term = factor == 1 ? Expr(grouped(mask)) : grouped(mask) * factor;
  mask_ = mask_ ? *mask_ + term : term;
  added_masks_.emplace_back(mask, factor);
}

void Attention::hide(const TypedExpr& mask, bool where_set) {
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

void Attention::take_saved(const TypedExpr& result, const TypedExpr& logsumexp) {
  saved_ = {grouped(result), grouped(logsumexp.unsqueezed(-1))};
}

Expr Attention::scale() const {
  return given_scale_ ? Expr(*given_scale_) : literal(rsqrt(static_cast<double>(q_.extent(-1))));
}

Expr Attention::scores(const Expr& k, const std::optional<Expr>& added) const {
  Expr scaled = contract(q_, k, Layout::transposed, dtype_) * scale();
  if (limit_) scaled = limit_(scaled);
  return added ? scaled + *added : scaled;
}

/// Whether some query sees only keys with a huge finite mask, as a padding token before the text does.
bool Attention::has_fully_masked_row() const {
  const Index queries = q_.extent(-2);
  const Index keys = k_.extent(-2);
  const Band band = band_.value_or(Band{kInfinity, kInfinity});
  const auto clamped = [keys](double key) { return static_cast<Index>(std::clamp<double>(key, 0, keys)); };
  for (const auto& [given, factor] : added_masks_) {
    // The values of a computed or remote mask are not known yet.
    if (given.tensor() == nullptr || given.tensor()->remote() != nullptr) return true;
    Shape shape = given.shape();
    shape.resize(std::max<std::size_t>(shape.size(), 2) - 2);
    shape.insert(shape.end(), {queries, keys});
    if (!broadcasts_to(given.shape(), shape) || std::isnan(band.before + band.after)) continue;
    const Tensor mask = given.tensor()->expanded(shape);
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

Expr Attention::weights(const Expr& scores, bool share) {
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

DType Attention::storage_dtype() const {
  return is_16_bit_float(storage_.scores) ? storage_.scores : storage_.operands;
}

/// The size whose one rounding is as large as all that storage adds to a score. The roundings are
/// independent, so their squares add up: two for each term of the product, and three of the score itself.
Expr Attention::score_roundings(const Expr& scores) const {
  Expr squares = is_16_bit_float(storage_.scores) ? 3 * (scores * scores) : broadcast(0, scores.shape());
  if (is_16_bit_float(storage_.operands))
    squares = squares +
              2 * (scale() * scale()) * contract(exact(q_ * q_), exact(k_ * k_), Layout::transposed, dtype_);
  return exact(sqrt(squares));
}

/// p·v, where kernels store p first.
Expr Attention::weighted_values(const Expr& scores, const Expr& v) const {
  const Expr p = weights(scores);
  const auto over_keys = [&](const Expr& left, const Expr& right) {
    return contract(exact(left), right, Layout::plain, dtype_);
  };
  // How far y moves if each weight has the error of storing a value of this size.
  const auto effect = [&](const Expr& size, const Expr& coherent) {
    const Expr worst = over_keys(size, abs(v));
    const Expr likely =
        coherent + kWeightSigmas * sqrt(over_keys(size * size, exact(v * v))) + kWeightsAlike * worst;
    return where(less(likely, worst), likely, worst);
  };
  const Expr product = contract(p, v, Layout::plain, dtype_);
  const DType narrow = is_16_bit_float(dtype_) ? dtype_ : storage_dtype();
  Expr y = with_storage_error(product, effect(exact(p) + format_of(narrow).min_normal, abs(product)), narrow);
  if (const DType dtype = storage_dtype(); is_16_bit_float(dtype)) {
    // An error e in a score multiplies its weight by exp(e). The total moves with it, so a weight near 1
    // stays.
    constexpr double kLargestExponent = 30;
    const double roundoff = ulp(dtype, 1) / 2;
    const Expr relative = expm1(minimum(score_roundings(scores) * roundoff, kLargestExponent)) / roundoff;
    const Expr moved = exact(where(less(0, p), p * relative, 0));
    const Expr rest = exact(1 - p);
    const Expr by_total = kWeightSigmas * sqrt(sum(moved * moved, {-1})) * over_keys(p * rest, abs(v));
    y = with_storage_error(y, effect(moved * rest, 0) + by_total, dtype);
  }
  y = bounded(y, max(abs(v), {-2}));
  return sinks_ ? beside_sinks(stored(y, dtype_), scores, false) : y;
}

/// x times the share of each row's weight that its sink leaves to the keys.
Expr Attention::beside_sinks(const Expr& x, const Expr& scores, bool share) const {
  if (!sinks_) return x;
  const Expr left = sigmoid(statistic_of(scores, RowStatistic::logsumexp, dtype_, 0) - *sinks_);
  return x * (share ? shared(left) : left);
}

std::optional<AttentionParts> Attention::parts() const {
  if (saved_ && (saved_->result.tensor() == nullptr || saved_->logsumexp.tensor() == nullptr))
    return std::nullopt;
  if (limit_ || sinks_ || q_.tensor() == nullptr || k_.tensor() == nullptr || v_.tensor() == nullptr)
    return std::nullopt;
  const double factor = given_scale_.value_or(1 / std::sqrt(static_cast<double>(q_.extent(-1))));
  return {{*q_.tensor(), *k_.tensor(), *v_.tensor(), factor, mask_,
           band_.value_or(Band{kInfinity, kInfinity}), dtype_}};
}

Output Attention::with_shortcut(const Expr& formula, std::optional<RowStatistic> statistic) const {
  Output output(formula, ungrouped(formula.shape()));
  if (const std::optional<AttentionParts> data = parts())
    output.shortcut = attention_shortcut(formula, *data, statistic);
  return output;
}

Output Attention::result() const {
  if (dropout_) return result_with_dropout();
  const std::optional<Expr> added = bias();
  const Expr s = scores(k_, added);
  const Expr y = weighted_values(s, v_);
  if (!added) return with_shortcut(y, std::nullopt);
  Output output = with_shortcut(has_fully_masked_row() ? weighted_values(absorbed_scores(k_, *added), v_) : y,
                                std::nullopt);
  // A NaN or infinity behind the mask spreads through 0·NaN in some kernels, and is never read by others.
  const Expr hidden = broadcast(equal(*added, -kInfinity), s.shape());
  const Expr finite = less(abs(v_), kInfinity);
  const Expr clean = weighted_values(where(hidden, -kInfinity, s), where(finite, v_, 0));
  const Expr other = where(contract(exact(1 - hidden), exact(1 - finite), Layout::plain, dtype_), y, clean);
  output.also = allows_nan_ ? where(equal(exact(max(s, {-1})), -kInfinity), kNaN, other) : other;
  return output;
}

Output Attention::scores_at(Stage stage) const {
  const Expr plain = stage == Stage::scaled ? contract(q_, k_, Layout::transposed, dtype_) * scale()
                                            : scores(k_, stage == Stage::limited ? std::nullopt : bias());
  const Expr size = where(less(abs(plain), kInfinity), kWeightSigmas * score_roundings(plain), 0);
  const Expr s = with_storage_error(plain, size, storage_dtype());
  Output output(stage == Stage::weights ? stored_at_any_scale(weights(s), storage_dtype()) : s,
                ungrouped(s.shape()));
  // Kernels may hide a key behind the lowest finite number.
  if (stage == Stage::masked) output.also = maximum(s, -format_of(dtype_).max);
  if (stage == Stage::weights && allows_nan_)
    output.also = where(equal(exact(max(s, {-1})), -kInfinity), kNaN, output.value);
  return output;
}

Output Attention::statistic(RowStatistic which, Index copies, const Tensor* claimed) const {
  const std::optional<Expr> added = bias();
  const Expr s = scores(k_, added);
  Shape shape = s.shape();
  shape.back() = copies;
  const bool fits = claimed != nullptr && claimed->size() == element_count(shape);
  const Expr any = fits ? Expr(claimed->reshaped(shape)) : broadcast(0, shape);
  Output output = with_shortcut(statistic_of(s, which, dtype_, any, sinks_), which);
  if (added)
    output.also = statistic_of(where(equal(*added, -kInfinity), -kInfinity, s), which, dtype_, any, sinks_);
  return output;
}

std::vector<Operator> attention_operators() {
  const auto gradient = [](const Arguments& a, const std::string& argument) {
    Output output = described(a).gradient(a.expr("grad_output"), argument);
    if (argument == "attn_mask" && element_count(output.shape) != a.expr(argument).size())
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
