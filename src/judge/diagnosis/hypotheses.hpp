#pragma once

#include <vector>

#include "judge/diagnosis/graph.hpp"
#include "judge/diagnosis/sample.hpp"

namespace opcheck {

/// A known mistake, as a formula that makes it.
struct Hypothesis {
  Diagnosis diagnosis;
  Model model;

  /// If not 0, the error's bits depend on an unknown order of operations, and it is enough that its size
  /// agrees within this factor.
  double latitude = 0;

  /// Whether it supposes a format that none of the call's tensors has. Zeros, infinities and NaN are then no
  /// evidence: values that are lost in any other way look the same.
  bool foreign = false;

  /// If set, a mistake that is not the one claimed. Values that it explains too prove nothing.
  Model control = nullptr;

  /// Whether it supposes only the range of a foreign format. Its evidence is then where values are lost,
  /// which counts only if they do not simply fill a region.
  bool foreign_range = false;

  /// For an accumulator, the results if each of its sums grew by a small share of the norm of its terms.
  Model nudged = nullptr;
};

using Hypotheses = std::vector<Hypothesis>;

/// Another function or formula: changed attributes, and terms that are lost or misplaced.
Hypotheses formula_slips(const FaultyOutput& faulty, const Graph& graph);

/// The right formula in too narrow an arithmetic.
Hypotheses narrow_arithmetic(const FaultyOutput& faulty, const Graph& graph);

/// Forms that are equal on paper, but overflow or cancel.
Hypotheses unstable_forms(const FaultyOutput& faulty, const Graph& graph);

}  // namespace opcheck
