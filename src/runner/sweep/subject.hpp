#pragma once

#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "judge/judge.hpp"
#include "opcheck/opcheck.hpp"
#include "runner/sweep/number_line.hpp"

namespace opcheck::exhaustive {

/// A function of one number: an elementwise operator or its gradient, with every other argument fixed.
struct Subject {
  const Operator* op;
  Attributes attributes;
  DType dtype;  ///< Of the input
  Span inputs;

  [[nodiscard]] DType output_dtype() const { return arguments(Tensor::zeros(dtype, {1})).dtype; }

  /// A gradient's grad_output is 1.
  [[nodiscard]] Arguments arguments(const Tensor& input) const;

  /// The ways in which a kernel may treat the fixed numbers.
  [[nodiscard]] std::vector<Reading> readings(const Arguments& arguments) const;
};

/// One for each operator, direction and dtype that the options name. `range` is LOW:HIGH, or empty for all.
/// An Error, with the remedy, for what cannot be swept.
std::vector<Subject> subjects_from(const Options& options, const std::string& range);

/// A subject on one backend, and how it is judged.
struct Trial {
  const Subject& subject;
  const Backend& backend;
  const ThresholdTable& thresholds;
  const JudgeContext& context;
  NumberLine line{subject.dtype};

  /// Its one output has the input's shape.
  [[nodiscard]] Computed run(const Arguments& arguments) const;
};

}  // namespace opcheck::exhaustive
