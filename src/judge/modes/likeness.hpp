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

  /// Whether the errors are at most `latitude` times as large as the model's.
  [[nodiscard]] bool covers_size(double latitude) const;

  /// The share of the errors that go the same way as the model's.
  [[nodiscard]] double agreement() const {
    return inexact > 0 ? static_cast<double>(same_signs) / static_cast<double>(inexact) : 0;
  }

  [[nodiscard]] std::string evidence() const;

  Index count = 0;
  Index identical = 0;
  Index inexact = 0;
  Index hits = 0;
  Index same_signs = 0;
  double surprise = 0;  ///< In bits, of the hits against the misses
  double excess = 0;    ///< The sum of the logarithms of each error over the predicted one
};

}  // namespace opcheck
