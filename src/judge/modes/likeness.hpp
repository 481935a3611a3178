#pragma once

#include <string>
#include <vector>

#include "judge/diagnosis/sample.hpp"

namespace opcheck {

/// How a model's values compare with the first so many outputs of a sample.
struct Likeness {
  Likeness() = default;
  Likeness(const Sample& sample, const std::vector<double>& predictions);

  /// Whether the model gives most of the outputs that are not simply the exact result.
  [[nodiscard]] bool reproduces() const { return inexact > 0 && 3 * hits >= 2 * inexact; }

  /// Among a thousand models, one will reproduce a few outputs by chance.
  [[nodiscard]] bool rules_out_chance() const;

  /// Whether nearly all errors go the same way as the model's, as a sum's drift does in any order of its
  /// terms.
  [[nodiscard]] bool has_same_signs() const { return inexact > 0 && 10 * same_signs >= 9 * inexact; }

  [[nodiscard]] std::string evidence() const;

  Index count = 0;
  Index identical = 0;
  Index inexact = 0;
  Index hits = 0;
  Index same_signs = 0;
  double surprise = 0;  ///< In bits, of the hits against the misses
};

/// The same for the errors' sizes. Errors have a drift, which is a share of the exact value, and noise around
/// that. Neither may pass for the other.
class SizeLikeness {
 public:
  SizeLikeness(const Sample& sample, const std::vector<double>& predictions);

  /// Whether drift and noise are at most `latitude` times the model's.
  [[nodiscard]] bool covers(double latitude) const;

  /// Whether some error is far beyond the model's noise. The sample holds the output's largest.
  [[nodiscard]] bool has_outlier() const { return has_outlier_; }

 private:
  Index count_ = 0;
  double drift_ = 0;
  double model_drift_ = 0;
  double drift_deviation_ = 0;  ///< What the model's noise makes of a drift by chance
  double excess_ = 0;           ///< The sum of the logarithms of each noise over the model's
  bool has_outlier_ = false;
};

}  // namespace opcheck
