#pragma once

#include <unordered_map>
#include <vector>

#include "reference/evaluator.hpp"

namespace opcheck {

/// The whole values of the steps of deep formulas, so that a formula which changes one step need only compute
/// those after it.
class WholeSteps {
 public:
  /// Keeps as many of the formula's steps as a fixed amount of memory holds, sums and products first.
  void compute(const Expr& formula, const Setting& setting, ThreadPool& pool);

  /// The formula, with constants for the steps that are known.
  [[nodiscard]] Expr put_into(const Expr& formula) const;

 private:
  std::vector<Expr> formulas_;
  std::unordered_map<const Node*, Expr> values_;
  Index elements_ = 0;
};

}  // namespace opcheck
