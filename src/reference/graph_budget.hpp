#pragma once

// The budget of a graph: the spread of many sound runs, within what the worst case allows.

#include "reference/sound_runs.hpp"

namespace opcheck {

/// Computes the values of an operand at once, in fp64.
using ComputeValues = std::function<Tensor(const Expr&)>;

/// What is known of a graph beside the formulas of its results.
struct GraphFacts {
  /// The outputs under test, if they are known. Runs end as soon as these are sure to be within the budget.
  std::vector<Tensor> claimed;

  bool is_fp64 = false;   ///< No step rounds to a narrower float
  bool is_exact = false;  ///< No kernel may differ, so errors only say how far fp64 itself may be off

  /// Set if the formulas rest on choices that a kernel may make otherwise, such as the top k of a row.
  /// It makes them again, from operands that are computed in the given way. `seed` breaks ties.
  std::function<std::vector<Expr>(const ComputeValues&, std::uint64_t seed)> choose_again;
};

struct BudgetedResult {
  Piece piece;   ///< Its exact values, and its budget as their error
  Buffer shift;  ///< Null, or what was added to the values where the kernel has made another right choice
};

std::vector<BudgetedResult> budgeted_results(const Stages& stages, std::size_t results,
                                             const GraphFacts& facts, const NativeArithmetic& fp64,
                                             ErrorModel model, ThreadPool& pool);

}  // namespace opcheck
