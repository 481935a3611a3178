#pragma once

#include "analysis/monitor/history.hpp"

namespace opcheck::monitor {

/// A tensor in one step.
struct Point {
  const Track* track = nullptr;
  const Sample* sample = nullptr;
};

struct Verdicts {
  std::optional<Point> first;      ///< Where the first spike or NaN began
  std::optional<double> usual;     ///< The median of that tensor's sizes in the steps before
  std::optional<Point> first_nan;  ///< Or infinity
  std::int64_t echoes = 0;         ///< Other tensors that are out of line in the step of `first`
  std::vector<int> skipped_steps;  ///< In which only fp16 gradients overflowed, and training went on
  std::int64_t judged = 0;         ///< Tracks with enough steps to show a spike
};

/// Steps before `from` only show what is usual. The result points into `history`.
Verdicts find_onset(const History& history, int from);

}  // namespace opcheck::monitor
