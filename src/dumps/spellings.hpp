#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ops/operator.hpp"

namespace opcheck {

/// One framework's name for an operator.
struct Spelling {
  enum class Kind : unsigned char { function, module_class, other_framework };

  std::string name;
  Kind kind;
  const Operator* op;

  /// Its arguments in order, as (its own keyword, the operator's parameter). An empty parameter is ignored.
  std::vector<std::pair<std::string, std::string>> arguments;
  bool ignores_other_arguments;
  Attributes presets;  ///< What the name itself says
  std::vector<std::string>
      gradients;  ///< Those that its backward entry holds, in order; none if that is unknown
};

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
