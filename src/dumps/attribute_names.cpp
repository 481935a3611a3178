#include "dumps/attribute_names.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace opcheck {

void check_attribute_names(const DumpHints& hints) {
  std::vector<std::string> known;
  for (const Operator& op : all_operators()) {
    const bool chosen = std::any_of(hints.operators.begin(), hints.operators.end(),
                                    [&](const Spelling* s) { return s->op == &op; });
    if (!chosen && !hints.operators.empty()) continue;
    for (const Parameter& parameter : op.signature.parameters()) {
      if (parameter.kind == Parameter::Kind::attribute || parameter.kind == Parameter::Kind::operand)
        known.push_back(parameter.name);
    }
  }
  for (const auto& [name, value] : hints.attributes) {
    if (std::find(known.begin(), known.end(), name) == known.end()) {
      reject("--attr: '{}' is not an attribute of the chosen operators.{} `opcheck ops` lists each one's",
             name, suggestion(name, known));
    }
  }
}

}  // namespace opcheck
