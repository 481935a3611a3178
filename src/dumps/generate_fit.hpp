#pragma once

#include <vector>

namespace opcheck {

/// A value in [-1, 1], and how many elements drew it.
struct Level {
  double z;
  double count;
};

/// z ↦ offset + slope·z, clipped to [0, 1].
struct Ramp {
  double offset;
  double slope;

  [[nodiscard]] double operator()(double z) const;
};

/// The ramp that gives these draws, in ascending order, a mean and a variance. A gentle one keeps their bell
/// shape, one that clips at 0 gives what a ReLU does, and a steep one leaves only 0 and 1: together they
/// reach every pair of moments that values in [0, 1] can have.
Ramp fit_ramp(const std::vector<Level>& levels, double mean, double variance);

}  // namespace opcheck
