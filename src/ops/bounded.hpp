#pragma once

#include "ops/operator.hpp"

namespace opcheck {

/// The same formula, but it refuses arguments that ask for more than their tensors' Room.
Formula within_room(Formula formula);

}  // namespace opcheck
