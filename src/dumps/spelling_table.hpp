#pragma once

#include <string_view>
#include <vector>

namespace opcheck {

/// An operator's own name needs no row, unless its arguments differ from the signature.
struct SpellingRow {
  std::string_view op;
  std::string_view names;  ///< Between spaces. "Torch.x" applies to that namespace only

  /// Empty for the signature's order. "a:b" binds the keyword a to the parameter b, "_" ignores one
  /// argument, and "..." all others. "a:b|c" binds a tensor to c, and "*a" takes all remaining positions.
  std::string_view arguments = {};
  std::string_view presets = {};  ///< name=value, between spaces

  /// The gradients in its backward entry, if not the operator's; "-" if its last autograd node is another's.
  std::string_view gradients = {};
};

/// PyTorch's functions and methods. In-place forms that end in one underscore need no row.
const std::vector<SpellingRow>& function_rows();

/// Module classes whose name settles the operator.
const std::vector<SpellingRow>& module_rows();

/// Names from ONNX, TensorFlow, MindSpore, Paddle and ATB that differ by more than case and underscores.
const std::vector<SpellingRow>& other_framework_rows();

}  // namespace opcheck
