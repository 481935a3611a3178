#pragma once

#include <vector>

#include "dumps/dump.hpp"

namespace opcheck {

/// A plain case whose tensors are in memory. Each one's `file` is input_N, output_N or a parameter's name.
Call plain_case_in_memory(const Spelling& spelling, const std::vector<TensorSource>& tensors,
                          const Attributes& attributes);

}  // namespace opcheck
