#pragma once

#include "reference/primitives.hpp"

namespace opcheck {

/// Exact 128-bit integers, for results that fp64 would round and on which MPFR is slow. Of a fraction it
/// keeps only the integer below, which is enough to round it. Whatever it cannot be sure of is stored as NaN.
const Arithmetic& integer_arithmetic();

}  // namespace opcheck
