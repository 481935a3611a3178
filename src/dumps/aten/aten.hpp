#pragma once

#include "dumps/native/foreign.hpp"

namespace opcheck::aten {

/// The Binder of PyTorch's dispatcher operators, such as "add.Tensor".
std::vector<Call> bind(const native::ForeignCall& foreign, const Call& blank);

}  // namespace opcheck::aten
