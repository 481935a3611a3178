#pragma once

#include <vector>

#include "backends/backend.hpp"
#include "dumps/call.hpp"
#include "judge/judge.hpp"

namespace opcheck {

/// One result for each backend, where null stands for the recorded outputs. Whatever goes wrong ends up in
/// a result, never in an exception.
std::vector<Result> check_call(const Call& call, const std::vector<const Backend*>& backends,
                               const ThresholdTable& thresholds, const Bench& bench);

}  // namespace opcheck
