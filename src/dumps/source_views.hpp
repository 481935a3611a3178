#pragma once

// A call's tensors under other axes, with no file read until they are loaded. Each source must have
// statistics.

#include "dumps/call.hpp"

namespace opcheck {

/// `shape` is that of what `view` gives.
TensorSource viewed(TensorSource source, const Shape& shape, std::function<Tensor(const Tensor&)> view);

TensorSource reshaped(const TensorSource& source, const Shape& shape);

}  // namespace opcheck
