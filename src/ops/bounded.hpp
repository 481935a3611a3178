#pragma once

#include "ops/operator.hpp"

namespace opcheck {

/// The same formula, but it refuses arguments that ask for more than the SizeLimit of their tensors allows.
Formula with_size_limit(Formula formula);

}  // namespace opcheck
