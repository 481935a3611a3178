#pragma once

// `opcheck sweep`: every input of a function of one number. docs/sweep.md describes the method.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "opcheck/opcheck.hpp"
#include "runner/sweep/number_line.hpp"

namespace opcheck::exhaustive {

struct Subject;
struct Trial;

/// One input, and what became of it.
struct Point {
  double input = 0;
  double got = 0;
  double exact = 0;
  double allowed = 0;
  double ulp = 0;    ///< The error
  double share = 0;  ///< The error over what is allowed
};

/// Neighbouring inputs with a verdict other than pass.
struct InputRange {
  double low = 0;
  double high = 0;
  InputKind kind = InputKind::mixed;
  Index inputs = 0;    ///< From low to high
  Index affected = 0;  ///< Among those
  Verdict verdict = Verdict::skip;
  std::string cause;
  std::string message;
  std::optional<Point> worst;
};

/// A slice of the finite inputs, for plots. No slice is wider than a binade.
struct Slice {
  double low = 0;
  double high = 0;
  Index beyond = 0;
  Index special = 0;
  bool checked = false;
  std::optional<Point> worst_ulp;
  std::optional<Point> worst_share;
};

/// One operator and dtype on one backend.
struct Outcome {
  std::string op;
  bool backward = false;
  std::string attributes;
  DType dtype = DType::fp32;
  DType output_dtype = DType::fp32;
  BackendInfo backend;
  std::string implementation;
  Verdict verdict = Verdict::skip;
  std::string cause;    ///< That of the worst range
  std::string message;  ///< Why nothing was checked
  Index inputs = 0;
  Index checked = 0;
  Index beyond = 0;   ///< Special ones included
  Index special = 0;  ///< Unlike the exact result in being NaN or infinite
  Index unprovable = 0;
  std::optional<Point> worst_ulp;  ///< This and the next are among finite outputs with a finite exact value
  std::optional<Point> worst_share;
  std::vector<std::pair<double, double>> special_inputs;  ///< Infinities, zeros and NaN, with their outputs
  std::vector<InputRange> ranges;                         ///< In order of input
  std::vector<Slice> slices;
  double seconds = 0;
};

struct SweepReport {
  std::string standard;
  std::string reference;  ///< The arithmetic that has the last word
  std::string range;
  std::vector<Outcome> outcomes;

  /// As for a check.
  [[nodiscard]] int exit_status(bool fail_on_warn) const;
};

/// `advance` is told of the inputs of each finished block, by one thread at a time.
Outcome sweep(const Trial& trial, const std::function<void(Index inputs)>& advance = nullptr);

/// Every subject on every backend. Options::dtype may be a list. An Error for bad options.
SweepReport sweep(const Options& options, const std::string& range);

}  // namespace opcheck::exhaustive
