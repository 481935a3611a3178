#include "ops/operator.hpp"

namespace opcheck {

std::vector<Operator> atb_operators() { return {}; }

}  // namespace opcheck
