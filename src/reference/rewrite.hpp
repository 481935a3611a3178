#pragma once

// Making a formula from another.

#include <functional>
#include <vector>

#include "reference/expr.hpp"

namespace opcheck {

/// What to put in the place of `original`, given that step over its rewritten inputs.
using Rewrite = std::function<Expr(const Node& original, const Expr& step)>;

Expr rewritten(const Expr& root, const Rewrite& rewrite);

inline Expr input(const Expr& step, int number) { return Expr(step.node()->inputs[number]); }

/// The same step over other inputs of the same shapes.
Expr with_inputs(const Expr& step, const std::vector<Expr>& inputs);

/// The step that computes a node's values, behind those that only repeat or move them.
const Node& origin(const Node& node);

}  // namespace opcheck
