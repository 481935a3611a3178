#pragma once

// The work that a result stands for, and what to do where it was not checked.

#include "dumps/call.hpp"

namespace opcheck {

/// Gives the result the obstacle's verdict and message, and marks it as unchecked unless nothing was there.
void stop(Result& result, const Obstacle& obstacle);

/// Fills in the work, and the concern and the usual remedy of an unchecked result. `counted` is the work by
/// the call's formula, if that could be built.
void account_for_work(const Call& call, std::optional<double> counted, bool operators_named, Result& result);

}  // namespace opcheck
