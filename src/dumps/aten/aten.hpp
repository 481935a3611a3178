#pragma once

#include "dumps/native/foreign.hpp"

namespace opcheck::aten {

/// The Binder of PyTorch's dispatcher operators, such as "add.Tensor", and of torch_npu's.
std::vector<Call> bind(const native::ForeignCall& foreign, const Call& blank, const Operator*& op);

}  // namespace opcheck::aten
