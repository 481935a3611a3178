#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "dumps/call.hpp"

namespace opcheck {

/// A tensor as the dump lists it, whether or not opcheck has an operator for its call.
struct TracedTensor {
  std::string name;  ///< The dump's own, such as "input.0", "mat1" or "parameters.weight"
  TensorSource source;

  /// Counts of NaN, +∞ and -∞, where the index lists some. Its figures are then those of the finite elements.
  std::optional<std::array<Index, 3>> specials = {};
  std::string checksum = {};   ///< With the name of its kind; equal ones mean equal values
  std::string parameter = {};  ///< Its name in the model, if it is known to be a weight
  std::string producer = {};   ///< The id of the call that computed it, if that is recorded
  int producer_output = 0;     ///< The N of that call's "output.N"
};

/// A call's place in the network. Readers give one to each call that they leave unchecked, and under
/// DumpHints::traces to every call. Gaps have none.
struct Trace {
  enum class Kind : unsigned char {
    operation,
    module,     ///< It may hold other calls, which come before it
    collective  ///< Its outputs also depend on other ranks' inputs
  };

  Kind kind = Kind::operation;
  std::string name = {};  ///< The dump's word for it, with no counter: "Functional.gelu", or a module's class
  std::string parent = {};  ///< The id of the module's call that holds it, if that is recorded
  std::optional<int> token = {};
  std::vector<TracedTensor> inputs = {};
  std::vector<TracedTensor> outputs = {};
  Attributes scalars = {};                   ///< The other arguments, named as the tensors are
  std::vector<std::string> unreadable = {};  ///< Each tensor that is left out, and why

  /// The versions, switches and seeds that were set since the last call, named as "switches.threads" is.
  std::map<std::string, std::string> settings = {};

  /// Whether it is a kernel that opcheck's own capture recorded, such as "aten::add".
  [[nodiscard]] bool has_namespace() const { return name.find("::") != std::string::npos; }

  /// Adds what `describe` gives, or else the reason to `unreadable`.
  void add(std::vector<TracedTensor>& side, const std::string& tensor_name,
           const std::function<TracedTensor()>& describe) {
    if (const auto obstacle = attempt([&] { side.push_back(describe()); }))
      unreadable.push_back(tensor_name + ": " + obstacle->message);
  }
};

}  // namespace opcheck
