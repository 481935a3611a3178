#pragma once

// Families of operators that only the kernels of accelerators need.

#include "ops/operator.hpp"

namespace opcheck {

std::vector<Operator> device_attention_operators();
std::vector<Operator> epilogue_operators();
std::vector<Operator> loss_scaling_operators();
std::vector<Operator> npu_infer_attention_operators();

}  // namespace opcheck
