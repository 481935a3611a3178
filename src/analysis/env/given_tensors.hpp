#pragma once

// The tensors that a run is given and does not compute: its weights and first inputs.

#include <span>

#include "analysis/env/environment.hpp"

namespace opcheck {

/// Compares those of one step of one process in each run. `place` starts their names.
void compare_given_tensors(std::span<const Call* const> first, std::span<const Call* const> second,
                           const std::string& place, EnvironmentComparison& comparison);

}  // namespace opcheck
