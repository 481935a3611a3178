#pragma once

#include "ops/operator.hpp"

namespace opcheck {

/// A call may leave out any of its optional outputs: "results" lists the positions of those that it has.
Outputs listed_results(const Outputs& all, const Arguments& arguments);

}  // namespace opcheck
