#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "dumps/call.hpp"
#include "dumps/device_forms.hpp"

namespace opcheck {

/// A call as a reader finds it, in its framework's own names. Positional arguments are named "0", "1", ...,
/// and the tensors of a list "name.0", "name.1", ...
struct ForeignCall {
  std::string name = {};
  std::map<std::string, TensorSource> inputs = {};
  Attributes attributes = {};

  /// Arguments that are neither, such as a slice, and tensors that cannot be read, which have an obstacle.
  /// They stop a call only if its operator needs them.
  std::map<std::string, std::optional<Obstacle>> other_arguments = {};

  std::vector<std::optional<TensorSource>> outputs = {};  ///< Empty where an output is undefined
  std::optional<int> opset = {};                          ///< The version of an ONNX operator
  std::string attributes_file = {};     ///< If the attributes have a file of their own, errors name it
  std::set<std::string> defaults = {};  ///< The attributes that are known to have their schema's default
  DeviceForms forms = {};
};

/// "tensors" of "tensors.0".
inline std::string list_name(const std::string& argument) { return argument.substr(0, argument.find('.')); }

}  // namespace opcheck
