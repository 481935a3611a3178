#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dumps/call.hpp"

namespace opcheck::native {

/// A record whose `op` is "namespace::name", with its arguments under the framework's own names.
struct ForeignCall {
  std::string name;  ///< Without the namespace
  std::optional<int> opset;
  Attributes attributes;
  std::map<std::string, TensorSource> inputs;
  std::vector<std::optional<TensorSource>> outputs;  ///< Empty where an output is undefined
};

/// Gives a record in opcheck's own names, or declines. `blank` has its id, direction and origin, and no
/// arguments. A record that applies an operator to each of a list of tensors gives a call for each. `op`
/// is set as soon as the operator is known, so that --op also selects a call that is then declined.
using Binder = std::vector<Call> (*)(const ForeignCall& foreign, const Call& blank, const Operator*& op);

}  // namespace opcheck::native
