#pragma once

#include "ops/operator.hpp"

namespace opcheck {

/// The size of a call, from its formula: multiply-adds for products, and elements otherwise. At least 1.
double work_of(const Operator& op, const Outputs& outputs);

}  // namespace opcheck
