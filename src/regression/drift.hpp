#pragma once

#include "regression/baseline.hpp"

namespace opcheck {

/// How far the errors of two equally good kernels may lie apart on one case. docs/regression.md explains it.
class Noise {
 public:
  /// `result` has metrics.
  Noise(const Result& result, bool same_processor);

  /// Whether the error of `after` is clearly larger than that of `before`.
  [[nodiscard]] bool grew(const Figures& before, const Figures& after) const;

 private:
  double factor_;  ///< By which a typical error may grow
  double leap_;    ///< The share of the budget that the worst element may gain besides
  double chance_;  ///< By which the RMS of so few errors may grow besides
};

}  // namespace opcheck
