#pragma once

#include <cstdint>
#include <vector>

#include "reference/expr.hpp"

namespace opcheck {

/// The indices of some of the few elements at which a sparse formula does its work, such as the rows of an
/// embedding's gradient that a token adds to. Evenly spread positions would meet only the zeros around them.
/// None for a dense formula. It reads none of the call's tensors.
std::vector<Shape> rare_places(const Expr& formula, std::uint64_t seed);

}  // namespace opcheck
