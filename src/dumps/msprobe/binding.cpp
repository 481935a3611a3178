#include "dumps/msprobe/binding.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "dumps/msprobe/values.hpp"

namespace opcheck::msprobe {
namespace {

/// Keywords that say where or how a result is kept, not what it is.
bool is_inert(std::string_view keyword) {
  constexpr std::array kInert = {"out", "device", "requires_grad", "pin_memory", "layout", "memory_format"};
  return std::find(kInert.begin(), kInert.end(), keyword) != kInert.end();
}

Json flags_as_numbers(Json list) {
  if (!list.is_array()) return list;
  for (Json& item : list) {
    if (member(item, "value").is_boolean()) item = item["value"] == true ? 1 : 0;
  }
  return list;
}

std::string_view without_star(std::string_view name) { return name.substr(name.starts_with('*') ? 1 : 0); }

}  // namespace

void malformed(const std::filesystem::path& index, std::string_view what) {
  reject("{}: {} is not as msProbe writes it. Capture it again", index.string(), what);
}

void Binding::arguments(const Spelling& spelling, const Json& entry) {
  const Json& positional = member(entry, "input_args");
  const Json& keywords = member(entry, "input_kwargs");
  if (positional.is_null() || keywords.is_null()) nothing_to_check("its arguments were not saved");
  if (!positional.is_array() || !keywords.is_object()) malformed(index_, "its list of arguments");
  const bool module = spelling.kind == Spelling::Kind::module_class;
  if (module && positional.size() + keywords.size() != 1)
    decline("a module that takes other arguments than its namesake in PyTorch");
  for (std::size_t i = 0; i < positional.size(); ++i) {
    if (i >= spelling.arguments.size()) {
      if (spelling.ignores_other_arguments) break;
      decline("a form with {} positional arguments is not supported", positional.size());
    }
    const std::string& name = spelling.arguments[i].second;
    if (name.starts_with('*')) {
      const bool one_list = i + 1 == positional.size() &&
                            (positional[i].is_array() || member(positional[i], "value").is_array());
      bind(name.substr(1), one_list
                               ? positional[i]
                               : Json(positional.begin() + static_cast<std::ptrdiff_t>(i), positional.end()));
      break;
    }
    bind(name, positional[i]);
  }
  for (const auto& item : keywords.items()) {
    const auto found =
        std::find_if(spelling.arguments.begin(), spelling.arguments.end(), [&](const auto& argument) {
          const std::string_view keyword = without_star(argument.first);
          return module || keyword == item.key() || keyword == canonical_keyword(item.key());
        });
    if (found != spelling.arguments.end()) {
      bind(std::string(without_star(found->second)), item.value());
    } else if (item.key() == "inplace") {
      bind("", item.value());
    } else if (item.key() == "dtype" && call_.op->signature.find("dtype") != nullptr) {
      bind("dtype", item.value());
    } else if (!spelling.ignores_other_arguments && !is_inert(item.key())) {
      decline("its argument '{}' is not supported", item.key());
    }
  }
}

void Binding::bind_tensor(const std::string& name, const Json& value) {
  call_.inputs[name] = tensor_source(value, index_);
  tensors.insert_or_assign(name, Described(value));
}

void Binding::bind(std::string name, const Json& value) {
  if (const auto bar = name.find('|'); bar != std::string::npos)
    name = is_tensor(value) ? name.substr(bar + 1) : name.substr(0, bar);
  const Parameter* parameter = call_.op->signature.find(name);
  if (parameter == nullptr) {
    in_place =
        in_place || member(value, "value") == true;  // The flags that spellings ignore are mostly `inplace`
    return;
  }
  if (parameter->kind == Parameter::Kind::tensors && value.is_array() &&
      std::all_of(value.begin(), value.end(), is_tensor)) {
    for (std::size_t i = 0; i < value.size(); ++i) bind_tensor(fmt::format("{}.{}", name, i), value[i]);
    return;
  }
  if (parameter->kind != Parameter::Kind::attribute && is_tensor(value)) return bind_tensor(name, value);
  const std::optional<Attribute> attribute =
      is_tensor(value) ? std::nullopt : attribute_of(flags_as_numbers(value));
  const bool takes_numbers =
      parameter->kind == Parameter::Kind::attribute || parameter->kind == Parameter::Kind::operand;
  if (!attribute || (!takes_numbers && !is_none(*attribute)))
    decline("its argument '{}' is of a kind that is not supported", name);
  if (is_none(*attribute) && !parameter->default_value)
    nothing_to_check("its argument '{}' was not saved", name);
  call_.attributes[name] = *attribute;
}

void Binding::parameters(const Json& entry) {
  const Json& parameters = member(entry, "parameters");
  if (!parameters.is_object()) {
    if (call_.op->signature.find("weight") != nullptr) nothing_to_check("its parameters were not saved");
    return;
  }
  for (const auto& item : parameters.items()) {
    if ((item.key() != "weight" && item.key() != "bias") || call_.op->signature.find(item.key()) == nullptr) {
      decline("a module with other parameters than its namesake in PyTorch");
    }
    call_.attributes.erase(item.key());
    bind(item.key(), item.value());
  }
}

void Binding::require_all_arguments() const {
  for (const Parameter& parameter : call_.op->signature.parameters()) {
    const bool given = call_.inputs.contains(parameter.name) ||
                       call_.inputs.contains(parameter.name + ".0") ||
                       call_.attributes.contains(parameter.name);
    const bool guessed =
        call_.from_module && call_.op->guesses && parameter.kind == Parameter::Kind::attribute;
    if (!given && !guessed && !parameter.default_value)
      nothing_to_check("its argument '{}' was not saved", parameter.name);
  }
}

void Binding::outputs(const Json& entry) {
  const Json& outputs = member(entry, "output");
  if (outputs.is_null()) return;
  if (!outputs.is_array()) malformed(index_, "its list of outputs");
  const auto first = std::find_if(outputs.begin(), outputs.end(), is_tensor);
  if (first == outputs.end()) nothing_to_check("it returned no tensor");
  tensors.insert_or_assign("result", Described(*first));
  // The fused attention's other results are the state of its dropout.
  const std::size_t meaningful = call_.op_name == "npu_fusion_attention" ? 3 : outputs.size();
  for (std::size_t i = 0; i < std::min(meaningful, outputs.size()); ++i) {
    if (is_tensor(outputs[i])) call_.outputs.push_back(tensor_source(outputs[i], index_));
  }
}

}  // namespace opcheck::msprobe
