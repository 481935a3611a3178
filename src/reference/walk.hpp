#pragma once

// The formula of a long recurrence is too deep for recursion, both to read and to free.

#include <utility>
#include <vector>

#include "reference/expr.hpp"

namespace opcheck {

/// Depth first. Each time that a step is reached, `enter` says whether to go into it. If so, `leave` is
/// called after its inputs.
template <class Enter, class Leave>
void walk(const Expr& root, const Enter& enter, const Leave& leave) {
  std::vector<std::pair<Expr, std::size_t>> path;
  if (enter(*root.node())) path.emplace_back(root, 0);
  while (!path.empty()) {
    auto& [step, done] = path.back();
    if (done == step.node()->inputs.size()) {
      leave(step);
      path.pop_back();
    } else if (const auto& input = step.node()->inputs[done++]; enter(*input)) {
      path.emplace_back(Expr(input), 0);
    }
  }
}

/// Whether a formula is too deep for code that recurses through it.
bool is_too_deep(const Expr& formula);

/// The same step. Where freeing one such step frees others, they are freed after it and not within it.
Expr freed_in_turn(const Expr& step);

}  // namespace opcheck
