#pragma once

#include <optional>
#include <string>

#include "ops/attention_shortcuts/shortcuts.hpp"
#include "ops/operator.hpp"

namespace opcheck {

[[noreturn]] void decline_attention_with_dropout();

/// softmax(q·kᵀ·scale + bias)·v over [..., heads, tokens, width]. Keys and values may have fewer heads.
class Attention {
 public:
  Attention(Tensor q, Tensor k, Tensor v, std::optional<double> scale, DType result);

  /// Adds a floating-point mask to the scaled scores, after multiplying it by `factor`.
  void add(const Tensor& mask, double factor = 1);

  /// Hides the keys where `mask` is not zero, or else those where it is.
  void hide(const Tensor& mask, bool where_set);

  /// Query i sees key j if -before ≤ j - i ≤ after, whatever the masks say.
  void keep_band(double before, double after);

  [[nodiscard]] Output result() const;

  /// Gives gradients the forward call's result and logsumexp, in place of the exact ones.
  void take_saved(const Tensor& result, const Tensor& logsumexp);

  /// Of "query", "key", "value", or else of the scores.
  [[nodiscard]] Output gradient(const Tensor& g, const std::string& argument) const;

  /// As [..., tokens, copies]. A row with every key masked may hold anything, so it is taken from `claimed`.
  [[nodiscard]] Output statistic(RowStatistic which, Index copies, const Tensor* claimed) const;

 private:
  [[nodiscard]] Tensor grouped(const Tensor& tensor) const;
  [[nodiscard]] std::optional<Expr> bias() const;
  [[nodiscard]] Expr scale() const;
  [[nodiscard]] bool has_fully_masked_row() const;
  [[nodiscard]] Expr scores(const Expr& k, const std::optional<Expr>& added) const;
  [[nodiscard]] Expr absorbed_scores(const Expr& k, const Expr& added) const;
  [[nodiscard]] Expr gradient_weights(const Expr& k, bool other_way) const;
  [[nodiscard]] Shape ungrouped(Shape shape) const;
  [[nodiscard]] Expr gradient_formula(const Tensor& incoming, const std::string& argument, const Expr& k,
                                      const Expr& v, bool other_way = false) const;
  [[nodiscard]] Expr without_hidden_nan(const Expr& gradient, const Tensor& incoming,
                                        const std::string& argument) const;
  [[nodiscard]] AttentionParts parts() const;
  [[nodiscard]] Output with_shortcut(const Expr& formula, std::optional<RowStatistic> statistic) const;

  Tensor q_, k_, v_;
  std::optional<double> given_scale_;
  DType dtype_;
  Index key_heads_ = 0;  ///< Set if query heads share them
  std::optional<Expr> mask_;
  std::vector<std::pair<Tensor, double>> added_masks_;  ///< Each with its factor
  std::optional<Band> band_;
  std::optional<SavedAttention> saved_;
};

}  // namespace opcheck
