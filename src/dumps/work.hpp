#pragma once

#include "dumps/call.hpp"

namespace opcheck {

/// The size of a call that has no formula to count it from: multiply-adds where its name and shapes are those
/// of a product, and elements otherwise. It reads no tensor, and is at least 1.
double estimated_work(const Call& call);

}  // namespace opcheck
