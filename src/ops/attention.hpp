#pragma once

// The one builder of attention, which every framework's form uses.

#include <functional>
#include <optional>
#include <string>

#include "ops/attention_shortcuts/shortcuts.hpp"
#include "ops/operator.hpp"

namespace opcheck {

[[noreturn]] void decline_attention_with_dropout();

/// Where a kernel that is not fused stores values, beside the weights and the result that every kernel
/// stores.
struct AttentionStorage {
  DType operands = DType::fp32;  ///< The queries and the keys, after they are scaled
  DType scores = DType::fp32;    ///< After the product, the scale and the mask
};

/// softmax(q·kᵀ·scale + bias)·v over [..., heads, tokens, width]. Keys and values may have fewer heads.
class Attention {
 public:
  Attention(TypedExpr q, TypedExpr k, TypedExpr v, std::optional<double> scale, DType result,
            AttentionStorage storage = {});

  /// Changes the scaled scores before any mask, as a soft cap or a clamp does. Gradients do not support it.
  void limit_scores(std::function<Expr(const Expr&)> limit) { limit_ = std::move(limit); }

  /// Adds a floating-point mask to the scaled scores, after multiplying it by `factor`.
  void add(const TypedExpr& mask, double factor = 1);

  /// Hides the keys where `mask` is not zero, or else those where it is.
  void hide(const TypedExpr& mask, bool where_set);

  /// Query i sees key j if -before ≤ j - i ≤ after, whatever the masks say.
  void keep_band(double before, double after);

  /// A query that sees no key gives zeros. With this, it may also give the NaN of a plain softmax.
  void allow_nan_without_keys() { allows_nan_ = true; }

  [[nodiscard]] Output result() const;

  enum class Stage : unsigned char { scaled, limited, masked, weights };

  /// The scores at one stage, as [..., queries, keys].
  [[nodiscard]] Output scores_at(Stage stage) const;

  /// Gives gradients the forward call's result and logsumexp, in place of the exact ones.
  void take_saved(const TypedExpr& result, const TypedExpr& logsumexp);

  /// Of "query", "key", "value", or else of the scores.
  [[nodiscard]] Output gradient(const TypedExpr& g, const std::string& argument) const;

  /// As [..., tokens, copies]. A row with every key masked may hold anything, so it is taken from `claimed`.
  [[nodiscard]] Output statistic(RowStatistic which, Index copies, const Tensor* claimed) const;

 private:
  [[nodiscard]] TypedExpr grouped(const TypedExpr& x) const;
  [[nodiscard]] Shape ungrouped(Shape shape) const;
  [[nodiscard]] std::optional<Expr> bias() const;
  [[nodiscard]] Expr scale() const;
  [[nodiscard]] bool has_fully_masked_row() const;
  [[nodiscard]] Expr scores(const Expr& k, const std::optional<Expr>& added) const;
  [[nodiscard]] Expr absorbed_scores(const Expr& k, const Expr& added) const;
  [[nodiscard]] DType storage_dtype() const;
  [[nodiscard]] Expr score_roundings(const Expr& scores) const;
  [[nodiscard]] Expr weighted_values(const Expr& scores, const Expr& v) const;
  [[nodiscard]] std::optional<AttentionParts> parts() const;
  [[nodiscard]] Output with_shortcut(const Expr& formula, std::optional<RowStatistic> statistic) const;

  // In attention_gradients.cpp.
  [[nodiscard]] Expr gradient_weights(const Expr& k, bool other_way) const;
  [[nodiscard]] Expr gradient_formula(const Expr& incoming, const std::string& argument, const Expr& k,
                                      const Expr& v, bool other_way = false) const;
  [[nodiscard]] Expr without_hidden_nan(const Expr& gradient, const Expr& incoming,
                                        const std::string& argument) const;

  /// Softmax over keys. A row with every key masked gives zeros. `share`: the rows will be read column by
  /// column.
  static Expr weights(const Expr& scores, bool share = false);

  /// Below this mask, fp32 has no digit left for the fraction of a score.
  static constexpr double kHugeMask = -0x1p23;

  TypedExpr q_, k_, v_;
  std::optional<double> given_scale_;
  DType dtype_;
  AttentionStorage storage_;
  Index key_heads_ = 0;  ///< Set if query heads share them
  std::function<Expr(const Expr&)> limit_;
  std::optional<Expr> mask_;
  std::vector<std::pair<TypedExpr, double>> added_masks_;  ///< Each with its factor
  std::optional<Band> band_;
  bool allows_nan_ = false;
  struct Saved {
    TypedExpr result;
    TypedExpr logsumexp;
  };
  std::optional<Saved> saved_;
};

}  // namespace opcheck
