#pragma once

#include <vector>

#include "judge/judge.hpp"

namespace opcheck {

/// The exact value of each of `arguments.outputs` under one reading: fp64, except for 64-bit integers.
std::vector<Tensor> exact_outputs(const Operator& op, const Arguments& arguments, const Reading& reading,
                                  const JudgeContext& context);

}  // namespace opcheck
