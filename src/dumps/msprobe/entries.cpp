#include "dumps/msprobe/entries.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/errors.hpp"
#include "dumps/msprobe/context.hpp"
#include "dumps/msprobe/values.hpp"

namespace opcheck::msprobe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNoArguments = "its arguments were not saved";

/// Keywords that say where or how a result is kept, not what it is.
bool is_inert(std::string_view keyword) { return keyword == "out" || keyword == "inplace"; }

class Reader final : public EntryReader {
 public:
  Reader(const fs::path& index, const DumpHints& hints, Dump& dump)
      : index_(index),
        hints_(hints),
        dump_(dump),
        context_(index.parent_path().empty() ? "." : index.parent_path(), dump.notes) {}

  void add(const std::string& prefix, const std::string& key, const Json& entry) override {
    const EntryName name(key);
    Call call;
    call.id = prefix + key;
    call.origin = context_.origin(name);
    const Spelling* spelling =
        name.is_module ? find_module_class(name.api) : find_function(name.prefix, name.api);
    if (name.prefix == "Distributed" || name.direction.empty()) spelling = nullptr;
    call.op = spelling != nullptr ? spelling->op : nullptr;
    call.op_name = spelling != nullptr ? spelling->op->name : name.api;
    call.obstacle = attempt([&] { fill(call, name, spelling, entry); });
    positions_[key] = dump_.calls.size();
    dump_.calls.push_back(std::move(call));
  }

 private:
  void fill(Call& call, const EntryName& name, const Spelling* spelling, const Json& entry) {
    if (!entry.is_object()) malformed("the entry");
    if (name.direction.empty()) decline("its name is not of a form that msProbe writes");
    if (name.direction != "forward") decline("gradients are not checked");
    if (spelling == nullptr && name.is_module) decline("a module that is not one known operator");
    if (spelling == nullptr) decline("unknown operator");
    call.attributes = spelling->presets;
    if (name.is_module) adopt_module_attributes(call, name);
    bind_arguments(call, *spelling, entry);
    if (name.is_module) bind_parameters(call, entry);
    for (const Parameter& parameter : call.op->signature.parameters()) {
      const bool given = call.inputs.contains(parameter.name) ||
                         call.inputs.contains(parameter.name + ".0") ||
                         call.attributes.contains(parameter.name);
      const bool guessed = call.from_module && parameter.kind == Parameter::Kind::attribute;
      if (!given && !guessed && !parameter.default_value)
        decline("its argument '{}' was not saved", parameter.name);
    }
    bind_outputs(call, member(entry, "output"));
  }

  void bind_arguments(Call& call, const Spelling& spelling, const Json& entry) {
    const Json& positional = member(entry, "input_args");
    const Json& keywords = member(entry, "input_kwargs");
    if (positional.is_null() || keywords.is_null()) decline("{}", kNoArguments);
    if (!positional.is_array() || !keywords.is_object()) malformed("its list of arguments");
    const bool module = spelling.kind == Spelling::Kind::module_class;
    if (module && positional.size() + keywords.size() != 1)
      decline("a module that takes other arguments than its namesake in PyTorch");
    for (std::size_t i = 0; i < positional.size(); ++i) {
      if (i < spelling.arguments.size()) {
        bind(call, spelling.arguments[i].second, positional[i]);
      } else if (!spelling.ignores_other_arguments) {
        decline("a form with {} positional arguments is not supported", positional.size());
      }
    }
    for (const auto& item : keywords.items()) {
      const auto found =
          std::find_if(spelling.arguments.begin(), spelling.arguments.end(), [&](const auto& argument) {
            return module || argument.first == item.key() || argument.first == canonical_keyword(item.key());
          });
      if (found != spelling.arguments.end()) {
        bind(call, found->second, item.value());
      } else if (!spelling.ignores_other_arguments && !is_inert(item.key())) {
        decline("its argument '{}' is not supported", item.key());
      }
    }
  }

  void bind(Call& call, const std::string& name, const Json& value) {
    const Parameter* parameter = call.op->signature.find(name);
    if (parameter == nullptr) return;
    if (parameter->kind != Parameter::Kind::attribute && is_tensor(value)) {
      call.inputs[name] = tensor_source(value, index_);
      return;
    }
    const std::optional<Attribute> attribute = is_tensor(value) ? std::nullopt : attribute_of(value);
    if (!attribute || (parameter->kind == Parameter::Kind::tensor && !is_none(*attribute))) {
      decline("its argument '{}' is of a kind that is not supported", name);
    }
    if (is_none(*attribute) && !parameter->default_value) decline("its argument '{}' was not saved", name);
    call.attributes[name] = *attribute;
  }

  /// A module records no attribute. The one call that it made does; without that, they are guessed.
  void adopt_module_attributes(Call& call, const EntryName& name) {
    const std::vector<std::string>& children = context_.children(name.forward);
    const auto position = children.size() == 1 ? positions_.find(children[0]) : positions_.end();
    const Call* inner = position != positions_.end() ? &dump_.calls[position->second] : nullptr;
    if (inner != nullptr && inner->op == call.op && !inner->obstacle && call.op_name != "batch_norm") {
      call.attributes = inner->attributes;
      return;
    }
    const bool has_recorded_parts = std::any_of(
        children.begin(), children.end(),
        [&](const std::string& child) { return EntryName(child).is_module || positions_.contains(child); });
    if (has_recorded_parts) decline("a module whose calls are checked one by one");
    if (call.op_name == "batch_norm")
      decline("a module's running statistics are not recorded. Capture at level L1 or mix");
    if (call.op->signature.find("stride") != nullptr && !hints_.attributes.contains("stride")) {
      decline(
          "a module's stride and padding are not recorded. Give them with --attr, or capture at level L1 or "
          "mix");
    }
    call.from_module = true;
    for (const auto& [attribute, value] : hints_.attributes) {
      if (call.op->signature.find(attribute) != nullptr) call.attributes[attribute] = value;
    }
  }

  void bind_parameters(Call& call, const Json& entry) {
    const Json& parameters = member(entry, "parameters");
    if (!parameters.is_object()) {
      if (call.op->signature.find("weight") != nullptr) decline("its parameters were not saved");
      return;
    }
    for (const auto& item : parameters.items()) {
      if ((item.key() != "weight" && item.key() != "bias") ||
          call.op->signature.find(item.key()) == nullptr) {
        decline("a module with other parameters than its namesake in PyTorch");
      }
      call.attributes.erase(item.key());
      bind(call, item.key(), item.value());
    }
  }

  void bind_outputs(Call& call, const Json& outputs) {
    if (outputs.is_null()) return;
    if (!outputs.is_array()) malformed("its list of outputs");
    if (outputs.empty()) return;
    if (!is_tensor(outputs[0])) decline("it returned no tensor");
    for (const Json& output : outputs) {
      if (is_tensor(output)) call.outputs.push_back(tensor_source(output, index_));
    }
  }

  [[noreturn]] void malformed(std::string_view what) const {
    reject("{}: {} is not as msProbe writes it. Capture it again", index_.string(), what);
  }

  const fs::path& index_;
  const DumpHints& hints_;
  Dump& dump_;
  Context context_;
  std::unordered_map<std::string, std::size_t> positions_;
};

}  // namespace

std::unique_ptr<EntryReader> make_entry_reader(const fs::path& index, const DumpHints& hints, Dump& dump) {
  return std::make_unique<Reader>(index, hints, dump);
}

}  // namespace opcheck::msprobe
