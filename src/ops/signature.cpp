#include "ops/signature.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace opcheck {

Signature::Signature(const char* text) : text_(text) {
  for (const std::string& item : split(text, ',')) {
    const std::vector<std::string> sides = split(item, '=');
    const std::vector<std::string> words = split(sides[0], ' ');
    Parameter parameter{words.back(), Parameter::Kind::attribute, std::nullopt};
    if (words[0] == "Tensor") parameter.kind = Parameter::Kind::tensor;
    if (words[0] == "Operand") parameter.kind = Parameter::Kind::operand;
    if (words[0] == "Tensor[]") parameter.kind = Parameter::Kind::tensors;
    if (sides.size() > 1) parameter.default_value = parse_attribute(sides[1]);
    parameters_.push_back(std::move(parameter));
  }
}

const Parameter* Signature::find(std::string_view name) const {
  const auto found = std::find_if(parameters_.begin(), parameters_.end(),
                                  [name](const Parameter& parameter) { return parameter.name == name; });
  return found == parameters_.end() ? nullptr : &*found;
}

std::vector<std::string> Signature::names() const {
  std::vector<std::string> result;
  result.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) result.push_back(parameter.name);
  return result;
}

}  // namespace opcheck
