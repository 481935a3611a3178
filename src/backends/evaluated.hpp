#pragma once

#include "ops/operator.hpp"
#include "reference/evaluator.hpp"

namespace opcheck {

/// Every value of a formula's result, rounded to `dtype`.
Tensor evaluated(const Output& output, DType dtype, const Setting& setting, ThreadPool& pool);

}  // namespace opcheck
