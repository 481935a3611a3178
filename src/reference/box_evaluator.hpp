#pragma once

#include "reference/stages.hpp"

namespace opcheck {

/// The values of a few boxes of a formula, in an arithmetic of doubles.
class BoxEvaluator {
 public:
  /// `is_deep`: the formula is that of a graph of operators, and is computed in stages.
  BoxEvaluator(const Expr& formula, const Setting& setting, bool is_deep, ThreadPool& pool);

  /// Shares tiles with other formulas, unless this one is deep.
  void use(TileCache& cache);

  std::vector<double> values(const Box& box);

  /// The time that has been taken apart from the arithmetic, in the time of one elementwise step.
  [[nodiscard]] Index overhead() const { return overhead_; }

 private:
  Setting setting_;
  ThreadPool& pool_;
  std::optional<Stages> stages_;
  std::optional<Program> program_;
  std::optional<Computation> computation_;
  std::optional<Evaluator> evaluator_;
  Index overhead_ = 0;
};

}  // namespace opcheck
