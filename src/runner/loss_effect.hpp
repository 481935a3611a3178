#pragma once

// What a call's errors do to the loss, to first order: Σ (∂loss/∂output)·(output − exact).

#include <functional>
#include <vector>

#include "dumps/call.hpp"

namespace opcheck {

/// Sets the effect of a warning or a failure of the recorded outputs, or the noise of a pass, where the dump
/// has their gradients. `exact` gives the exact value of each output.
void add_loss_effect(const Call& call, const std::function<std::vector<Tensor>()>& exact, Result& result);

}  // namespace opcheck
