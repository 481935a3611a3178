#pragma once

// Fused screens of attention, which read only the keys in the band.

#include <memory>
#include <optional>

#include "reference/expr.hpp"

namespace opcheck {

class Shortcut;

// The roundings of stored weights are mostly independent, so that over many keys they add up to far less
// than their bound; repeated tokens round alike, and keep a share of it.
constexpr double kWeightSigmas = 3;
constexpr double kWeightsAlike = 0.125;

/// Query i sees key j if -before ≤ j - i ≤ after.
struct Band {
  double before;
  double after;
};

/// What fused kernels save of each query's scores. The total is of their exponentials, relative to the peak.
enum class RowStatistic : unsigned char { peak, total, logsumexp };

struct AttentionParts {
  Tensor q, k, v;
  double scale;
  std::optional<Expr> mask;  ///< Added to the scaled scores
  Band band;
  DType dtype;  ///< Of the factors
};

/// What the forward call left for the gradients.
struct SavedAttention {
  Tensor result;
  Tensor logsumexp;  ///< As [..., tokens, 1]
};

struct AttentionGradient {
  enum class Of : unsigned char { query, key, value };

  Of of;
  Tensor incoming;
  std::optional<SavedAttention> saved;
};

/// Screens `formula`: the attention of these parts, or else a statistic in every column of a row. Null where
/// that would save nothing.
std::shared_ptr<const Shortcut> attention_shortcut(const Expr& formula, const AttentionParts& parts,
                                                   std::optional<RowStatistic> statistic);

std::shared_ptr<const Shortcut> attention_gradient_shortcut(const Expr& formula, const AttentionParts& parts,
                                                            const AttentionGradient& gradient);

}  // namespace opcheck
