#pragma once

// The one builder of attention, which every framework's form uses.

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "ops/attention_shortcuts/shortcuts.hpp"
#include "ops/operator.hpp"

namespace opcheck {

/// Followed by an argument's name, an operand of attention's gradients: that gradient as the kernel gave it.
constexpr const char* kClaimedGradient = "claimed.";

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

  /// Changes the scaled scores before any mask, as a clamp does. Gradients do not support it.
  void limit_scores(std::function<Expr(const Expr&)> limit) { limit_ = std::move(limit); }

  /// The scaled scores become cap·tanh(score / cap), before any mask.
  void cap_scores(double cap);

  /// Each row of a head has one more score, whose value is zero. The rows' statistics count it.
  void add_sinks(const TypedExpr& sinks);

  /// Adds bias(`of_heads`) to the scores, which is never so low that it hides a key. `of_heads` is
  /// [..., heads, 1, 1].
  void add_position_bias(const TypedExpr& of_heads, const std::function<Expr(const Expr&)>& bias);

  /// Brings a tensor in the layout of "query", "key", "value" or "output" into this class's own.
  using ByHead = std::function<TypedExpr(const TypedExpr&, const std::string& like)>;

  /// With a rate above 0, results are held only to what any mask of dropout allows: see
  /// attention_dropout.hpp.
  void drop_out(double rate, const Arguments& a, const ByHead& by_head);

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

  /// Of "query", "key", "value", "sinks", or else of the scores.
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
  [[nodiscard]] Expr beside_sinks(const Expr& x, const Expr& scores, bool share) const;
  [[nodiscard]] std::optional<AttentionParts> parts() const;
  [[nodiscard]] Output with_shortcut(const Expr& formula, std::optional<RowStatistic> statistic) const;

  // In attention_gradients.cpp.
  [[nodiscard]] Expr gradient_weights(const Expr& k, bool other_way) const;
  [[nodiscard]] Expr gradient_formula(const Expr& incoming, const std::string& argument, const Expr& k,
                                      const Expr& v, bool other_way = false) const;
  [[nodiscard]] Expr through_cap(const Expr& gradient, const Expr& k) const;
  [[nodiscard]] Expr sinks_gradient(const Expr& incoming) const;
  [[nodiscard]] Expr without_hidden_nan(const Expr& gradient, const Expr& incoming,
                                        const std::string& argument) const;

  // In attention_dropout.cpp.
  [[nodiscard]] Expr half_factor() const;
  [[nodiscard]] Output result_with_dropout() const;
  [[nodiscard]] std::string fault_in_noise(const Expr& p) const;
  [[nodiscard]] Output gradient_with_dropout(const Expr& incoming, const std::string& argument) const;
  [[nodiscard]] std::string broken_identity(const Expr& incoming, const std::string& argument) const;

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
  std::optional<double> cap_;  ///< Set if the limit is a soft cap
  std::optional<Expr> sinks_;
  std::optional<Expr> mask_;
  std::vector<std::pair<TypedExpr, double>> added_masks_;  ///< Each with its factor
  std::optional<Band> band_;
  bool allows_nan_ = false;
  struct Saved {
    TypedExpr result;
    TypedExpr logsumexp;
  };
  std::optional<Saved> saved_;
  struct Dropout {
    double rate;
    TypedExpr result;  ///< As the kernel gave it, like the gradients
    std::map<std::string, TypedExpr> gradients;
    bool tests_outputs;
    bool is_gradient;
  };
  std::optional<Dropout> dropout_;
};

}  // namespace opcheck
