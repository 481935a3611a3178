#pragma once

#include <optional>

#include "reference/evaluator.hpp"

namespace opcheck {

/// A fused way to a formula's values, and to as much of its budget as one output needs. It can only clear
/// elements: what it leaves in doubt is judged by the formula.
class Shortcut {
 public:
  explicit Shortcut(Expr formula) : formula_(std::move(formula)) {}
  virtual ~Shortcut() = default;

  /// False once the formula has been built upon.
  [[nodiscard]] bool stands_for(const Expr& formula) const { return formula.node() == formula_.node(); }

  [[nodiscard]] virtual Partition blocks() const = 0;

  /// The block's values in the setting's arithmetic, each with a lower bound of its error. That is raised
  /// until `got` lies well within `limits`, or no further. Nothing if a value on the way is not finite.
  /// `has_failed`: another block has many violations, so where this one has too, estimated errors will do.
  [[nodiscard]] virtual std::optional<Tile> screen(const Setting& setting, const Limits& limits,
                                                   const Box& block, const Tensor& got,
                                                   bool has_failed) const = 0;

 private:
  Expr formula_;
};

}  // namespace opcheck
