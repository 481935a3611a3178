#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ops/operator.hpp"

namespace opcheck {

/// One framework's name for an operator, parsed from a SpellingRow.
struct Spelling {
  struct Argument {
    std::string keyword;    ///< The framework's
    std::string parameter;  ///< The operator's; empty if the argument is ignored
  };

  struct NamedAttribute {
    Argument argument;
    bool is_list;
  };

  std::string name;
  const Operator* op = nullptr;  ///< Null only in a row whose adapter chooses the operator
  std::string op_name;           ///< What reports call the operator

  std::vector<Argument> arguments;  ///< In the order of their positions
  bool ignores_other_arguments = false;
  std::vector<NamedAttribute> attributes;  ///< Those that have no position
  Attributes presets;  ///< Their values where the call gives none, by parameter. The others are required

  std::vector<std::string> gradients;  ///< Those in its backward entry, in order; empty if that is unknown
  bool has_fewer_outputs = false;      ///< It does not return the operator's later outputs
};

/// "dims" of "*dims".
inline std::string without_star(const std::string& name) {
  return name.substr(name.starts_with('*') ? 1 : 0);
}

/// PyTorch's functions and module classes, and the other names that users may type.
const std::vector<Spelling>& all_spellings();

/// A function of PyTorch's, such as "gelu" or "add_" in the namespace "Functional", "Torch" or "Tensor".
const Spelling* find_function(std::string_view prefix, std::string_view name);
const Spelling* find_module_class(std::string_view name);

/// What a user means by a name, in any case and any framework's spelling: one spelling for each operator.
/// An Error with a suggestion if nothing.
std::vector<const Spelling*> find_typed_name(std::string_view typed);

/// The name that opcheck's signatures use for a keyword such as "axis" or "epsilon".
std::string canonical_keyword(std::string_view keyword);

}  // namespace opcheck
