#pragma once

// A capture saves a complex tensor as its real and imaginary parts along a last axis, and marks it.

#include <set>
#include <string>

#include "dumps/foreign_call.hpp"

namespace opcheck::aten {

struct ComplexTensors {
  std::set<std::string> inputs;
  bool result = false;

  [[nodiscard]] bool any() const { return result || !inputs.empty(); }
};

/// Changes a call on complex tensors into the call that does the same to their parts, or declines it.
void restate_for_real_parts(ForeignCall& call, const ComplexTensors& marked);

/// The same for a call that is bound already. Its inputs must have statistics.
void restate_for_real_parts(Call& call, ComplexTensors marked);

}  // namespace opcheck::aten
