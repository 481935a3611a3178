#pragma once

// Infers a cause from the error, by rules that apply to any formula. docs/diagnosis.md describes them.

#include "judge/diagnosis/sample.hpp"

namespace opcheck::inference {

/// The findings are listed from the strongest evidence to the weakest.
struct Inferred {
  /// One mistake or two that reproduce the sampled outputs.
  std::optional<Diagnosis> reproduced;
  bool is_conclusive = false;  ///< No rival could do notably better
  bool is_local = false;       ///< It concerns one step, which may compute only a part of the result

  /// What the outputs show by themselves: misplaced values, a periodic region or a flipped bit.
  std::optional<Diagnosis> pattern;

  /// A mistake that accounts for most of the error.
  std::optional<Diagnosis> partial;

  /// A step in which all of it arises.
  std::optional<Diagnosis> statistic;

  std::string facts;  ///< What is certain in any case
};

/// Spends nearly all the work that the sample has left.
Inferred infer(const FaultyOutput& faulty, Sample& sample);

}  // namespace opcheck::inference
