#pragma once

#include "dumps/foreign_call.hpp"

namespace opcheck::aten {

/// Binds an operator of PyTorch's dispatcher, such as "add.Tensor", or one of torch_npu's. An operator over
/// lists of tensors gives a call for each item. `calls` starts with one call that has no arguments yet.
void bind(const ForeignCall& foreign, std::vector<Call>& calls);

}  // namespace opcheck::aten
