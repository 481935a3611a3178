#pragma once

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
  DType dtype;                            ///< Of the factors
  std::optional<RowStatistic> statistic;  ///< If set, it fills each row in place of the result
};

/// Screens `formula`, the attention of these parts, with no product for its errors and only over the keys in
/// the band. Null where that would save nothing.
std::shared_ptr<const Shortcut> attention_shortcut(const Expr& formula, const AttentionParts& parts);

}  // namespace opcheck
