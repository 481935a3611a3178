#pragma once

// What one pair shows by itself of a gross difference. gross.cpp follows such differences through a run.

#include "analysis/compare/comparison.hpp"

namespace opcheck::compare {

constexpr Index kFewElements = 16;  ///< So few sums may all be near zero by chance

inline Index elements_in(const Difference& difference) { return element_count(difference.device.shape); }

/// Some element is off by half of the tensor's largest, as when only the last positions are wrong.
bool has_gross_element(const Difference& d);

/// Its floating-point result jumps where an input crosses an edge: sign, floor, or the gradient of ReLU.
bool is_step_function(const Call& call);

bool reads_other_integers(const Pair& pair);

/// A result that may be tiny beside its terms in a healthy run. It matters only if later calls enlarge it.
bool is_negligible(const Pair& pair, const TensorPair& output);

/// Why a choice or a step that differs is more than a near tie. Empty if it may be one.
std::string beyond_near_tie(const Pair& pair, const Difference& result);

/// Statistics cannot show that sines differ, but they show when neighbouring angles are a radian apart.
std::string coarse_angles(const Pair& pair);

}  // namespace opcheck::compare
