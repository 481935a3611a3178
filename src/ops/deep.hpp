#pragma once

#include "ops/operator.hpp"

namespace opcheck {

/// Whether its formulas are too deep for tiles, and so are those of a Simulation.
inline bool is_deep(const Operator& op) { return op.is_graph() || op.traits.has(Trait::recurrent); }

}  // namespace opcheck
