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

struct AttentionParts {
  Tensor q, k, v;
  double scale;
  std::optional<Expr> mask;  ///< Added to the scaled scores
  Band band;
  DType dtype;  ///< Of the factors
};

/// Screens `formula`, the attention of these parts, with two products in place of four and only over the
/// keys in the band. Null where that would save nothing.
std::shared_ptr<const Shortcut> attention_shortcut(const Expr& formula, const AttentionParts& parts);

}  // namespace opcheck
