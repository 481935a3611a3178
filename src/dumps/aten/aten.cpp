#include "dumps/aten/aten.hpp"

#include "base/errors.hpp"

namespace opcheck::aten {

std::vector<Call> bind(const native::ForeignCall& /*foreign*/, const Call& /*blank*/) {
  decline("this operator is not supported");
}

}  // namespace opcheck::aten
