#include "dumps/msprobe/binding.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "dumps/binding.hpp"
#include "dumps/msprobe/values.hpp"
#include "dumps/source_views.hpp"

namespace opcheck::msprobe {
namespace {

namespace fs = std::filesystem;

Json flags_as_numbers(Json list) {
  if (!list.is_array()) return list;
  for (Json& item : list) {
    if (member(item, "value").is_boolean()) item = item["value"] == true ? 1 : 0;
  }
  return list;
}

void add_argument(ForeignCall& foreign, const std::string& name, const Json& value, const fs::path& index) {
  const bool is_list =
      value.is_array() && !value.empty() && std::all_of(value.begin(), value.end(), is_tensor);
  if (is_tensor(value) || is_list) {
    const std::optional<Obstacle> obstacle = attempt([&] {
      if (!is_list) foreign.inputs[name] = tensor_source(value, index);
      for (std::size_t i = 0; is_list && i < value.size(); ++i)
        foreign.inputs[fmt::format("{}.{}", name, i)] = tensor_source(value[i], index);
    });
    if (obstacle) foreign.other_arguments[name] = obstacle;
  } else if (std::optional<Attribute> attribute = attribute_of(flags_as_numbers(value))) {
    foreign.attributes[name] = std::move(*attribute);
  } else {
    foreign.other_arguments[name] = std::nullopt;
  }
}

/// A module's one argument is its input, whatever its keyword.
ForeignCall read_arguments(const Json& entry, bool is_module, const fs::path& index) {
  const Json& positional = member(entry, "input_args");
  const Json& keywords = member(entry, "input_kwargs");
  if (positional.is_null() || keywords.is_null()) nothing_to_check("its arguments were not saved");
  if (!positional.is_array() || !keywords.is_object()) malformed(index, "its list of arguments");
  if (is_module && positional.size() + keywords.size() != 1)
    decline("a module that takes other arguments than its namesake in PyTorch");
  ForeignCall foreign;
  for (std::size_t i = 0; i < positional.size(); ++i)
    add_argument(foreign, std::to_string(i), positional[i], index);
  for (const auto& item : keywords.items())
    add_argument(foreign, is_module ? "0" : item.key(), item.value(), index);
  return foreign;
}

/// The flags that spellings ignore are mostly `inplace`.
bool is_in_place(const ForeignCall& foreign, const Spelling& spelling) {
  const auto is_true = [&](const std::string& name) {
    const auto found = foreign.attributes.find(name);
    return found != foreign.attributes.end() && found->second == Attribute(true);
  };
  for (std::size_t i = 0; i < spelling.arguments.size(); ++i) {
    const auto& [keyword, parameter] = spelling.arguments[i];
    if (parameter.empty() && (is_true(std::to_string(i)) || is_true(keyword))) return true;
  }
  return is_true("inplace");
}

void bind_module_parameters(Binding& b, const Json& parameters, const fs::path& index) {
  const Signature& signature = b.call.op->signature;
  if (!parameters.is_object()) {
    if (signature.find("weight") != nullptr) nothing_to_check("its parameters were not saved");
    return;
  }
  for (const auto& item : parameters.items()) {
    if ((item.key() != "weight" && item.key() != "bias") || signature.find(item.key()) == nullptr)
      decline("a module with other parameters than its namesake in PyTorch");
    b.call.attributes.erase(item.key());
    add_argument(b.foreign, item.key(), item.value(), index);
    b.bind_argument(item.key(), item.key());
  }
}

/// msProbe writes null for an argument that it did not save.
void require_all_arguments(const Call& call) {
  for (const Parameter& parameter : call.op->signature.parameters()) {
    const auto attribute = call.attributes.find(parameter.name);
    const bool has_value = attribute != call.attributes.end() && !is_none(attribute->second);
    if (has_value &&
        (parameter.kind == Parameter::Kind::tensor || parameter.kind == Parameter::Kind::tensors))
      decline_kind_of_argument(parameter.name);
    const bool given = has_value || has_tensor_for(call, parameter);
    const bool guessed = call.from_module && call.op->guesses && parameter.kind == Parameter::Kind::attribute;
    if (!given && !guessed && !parameter.default_value)
      nothing_to_check("its argument '{}' was not saved", parameter.name);
  }
}

void bind_outputs(Call& call, const Json& outputs, const fs::path& index) {
  if (outputs.is_null()) return;
  if (!outputs.is_array()) malformed(index, "its list of outputs");
  if (std::none_of(outputs.begin(), outputs.end(), is_tensor)) nothing_to_check("it returned no tensor");
  // The fused attention's other results are the state of its dropout.
  const std::size_t meaningful = call.op_name == "npu_fusion_attention" ? 3 : outputs.size();
  for (std::size_t i = 0; i < std::min(meaningful, outputs.size()); ++i) {
    if (is_tensor(outputs[i])) call.outputs.push_back(tensor_source(outputs[i], index));
  }
}

}  // namespace

void malformed(const fs::path& index, std::string_view what) {
  reject("{}: {} is not as msProbe writes it. Capture it again", index.string(), what);
}

bool bind_forward_entry(Call& call, const Spelling& spelling, const Json& entry, bool is_module,
                        const fs::path& index) {
  Binding b(read_arguments(entry, is_module, index), call);
  b.use(spelling).bind_arguments(spelling);
  if (call.op->signature.find("dtype") != nullptr) b.bind_argument("dtype", "dtype");
  // These say where or how a result is kept, not what it is.
  for (const char* name :
       {"inplace", "out", "device", "requires_grad", "pin_memory", "layout", "memory_format"})
    b.ignore(name);
  // Its operators gain arguments over time, which change nothing while they are unset.
  for (const auto& [name, value] : b.foreign.attributes) {
    if (is_npu_function(spelling.name) && is_unset(value)) b.ignore(name);
  }
  b.decline_unread_arguments();
  if (is_module) bind_module_parameters(b, member(entry, "parameters"), index);
  b.decline_unknown_parameters();
  require_all_arguments(call);
  bind_outputs(call, member(entry, "output"), index);
  return is_in_place(b.foreign, spelling);
}

void adapt_to_device(Call& call, const Spelling& spelling, const Json& entry, const fs::path& index,
                     const std::string& chosen_type) {
  // Finding the device opens a file, so it is done only for the operators whose form depends on it.
  const bool has_indices = call.op_name.starts_with("max_pool") && call.outputs.size() == 2;
  const bool may_vary = has_indices || call.op_name == "gelu" || call.op_name == "addmm_activation";
  RecordedDevice device;
  if (may_vary && chosen_type.empty()) device.type = device_type_of(entry, index);
  if (device.type == "cpu") device.type.clear();  // msProbe may have moved the tensor there
  const DeviceForms forms = forms_of(&device, chosen_type);
  if (spelling.name == "_npu_dropout" || (has_indices && forms.is_ascend && is_pool_mask(call.outputs[1]))) {
    call.outputs.resize(std::min<std::size_t>(call.outputs.size(), 1));
    call.attributes.erase("return_indices");
  }
  add_device_notes(call, spelling.name, forms);
}

}  // namespace opcheck::msprobe
