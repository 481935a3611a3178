#pragma once

// The names of PyTorch's Python interface, and those that users may type. An operator's own name needs no
// row, unless its arguments differ from the signature.

#include "dumps/spelling_table.hpp"

namespace opcheck {

/// PyTorch's functions and methods. "Torch.x" applies to that namespace only. In-place forms that end in one
/// underscore need no row.
SpellingRows<> function_rows();

/// Module classes whose name settles the operator.
SpellingRows<> module_rows();

/// Names from ONNX, TensorFlow, MindSpore, Paddle and ATB that differ by more than case and underscores.
SpellingRows<> other_framework_rows();

}  // namespace opcheck
