#include "dumps/suite/binding.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/binding.hpp"

namespace opcheck::suite {
namespace {

const Parameter& parameter_for(const Operator& op, const StrictJson& place, const std::string& typed) {
  if (const Parameter* parameter = find_typed_parameter(op, typed)) return *parameter;
  place.refuse(fmt::format("{} has no argument '{}'.{} It takes ({})", op.name, typed,
                           suggestion(typed, op.signature.names()), op.signature.text()));
}

/// A formula checks only the attributes that it reads.
void require_type_of_default(const Parameter& parameter, const StrictJson& given, const Attribute& value) {
  if (!parameter.default_value || is_none(value)) return;
  const bool is_text = std::holds_alternative<std::string>(value);
  if (std::holds_alternative<bool>(*parameter.default_value) && !std::holds_alternative<bool>(value))
    given.refuse("expected true or false");
  if (std::holds_alternative<std::string>(*parameter.default_value) && !is_text)
    given.refuse("expected text in quotes");
  const bool takes_numbers =
      std::holds_alternative<double>(*parameter.default_value) ||
      (std::holds_alternative<Index>(*parameter.default_value) && parameter.name != "padding");
  if (takes_numbers && is_text && !(parameter.name == "p" && given.text() == "fro"))
    given.refuse("expected a number, or the name of a size");
}

}  // namespace

const Spelling& operator_in(const StrictJson& value) {
  const std::vector<const Spelling*> found = value.placed([&] { return find_typed_name(value.text()); });
  const auto own =
      std::ranges::find_if(found, [&](const Spelling* s) { return s->op->name == lowercase(value.text()); });
  if (own == found.end() && found.size() > 1) {
    value.refuse(fmt::format("'{}' stands for several operators. Name one, such as '{}' or '{}'",
                             value.text(), found[0]->op->name, found[1]->op->name));
  }
  const Spelling& spelling = own != found.end() ? **own : *found[0];
  if (spelling.op->name == spelling.op->forward + "_backward")
    value.refuse(fmt::format(R"(write "{}", with "direction": "backward")", spelling.op->forward));
  return spelling;
}

std::string input_name(const Operator& op, const StrictJson& input) {
  const std::string typed = lowercase(input.key());
  const std::size_t dot = std::min(typed.find('.'), typed.size());
  const Parameter& parameter = parameter_for(op, input, typed.substr(0, dot));
  if (parameter.kind == Parameter::Kind::attribute)
    input.refuse(fmt::format("'{}' is no tensor of {}. Move it to \"attributes\"", parameter.name, op.name));
  if (parameter.kind == Parameter::Kind::tensors ? !number_after(".", typed.substr(dot))
                                                 : dot < typed.size()) {
    input.refuse(fmt::format(
        "write '{0}'{1}", parameter.name + (parameter.kind == Parameter::Kind::tensors ? ".0" : ""),
        parameter.kind == Parameter::Kind::tensors ? " and so on, since it is a list" : ""));
  }
  return parameter.name + typed.substr(dot);
}

Attributes attributes_in(const Spelling& spelling, const StrictJson* object, SizeReader& sizes) {
  Attributes attributes;
  for (std::size_t i = 0; object != nullptr && i < object->members().size(); ++i) {
    const StrictJson& given = object->entries()[i];
    const Parameter& parameter = parameter_for(*spelling.op, given, lowercase(given.key()));
    if (parameter.kind == Parameter::Kind::tensor || parameter.kind == Parameter::Kind::tensors)
      given.refuse(fmt::format("'{}' is a tensor. Move it to \"inputs\"", parameter.name));
    Attribute value = sizes.attribute(given);
    require_type_of_default(parameter, given, value);
    if (parameter.name == "dtype" && !is_none(value)) value = std::string(name(dtype_in(given)));
    if (!attributes.emplace(parameter.name, value).second)
      given.refuse(fmt::format("'{}' is given twice. Remove one", parameter.name));
  }
  attributes.insert(spelling.presets.begin(), spelling.presets.end());
  return attributes;
}

std::string label_of(const Attributes& attributes) {
  std::string label;
  for (const auto& [name, value] : attributes) {
    std::string text = to_string(value);
    if (!std::holds_alternative<std::string>(value)) std::ranges::replace(text, ',', 'x');
    std::erase_if(text, [](char c) { return c == '[' || c == ']' || c == ' ' || c == '/' || c == '*'; });
    label += fmt::format(".{}={}", name, text);
  }
  return label;
}

}  // namespace opcheck::suite
