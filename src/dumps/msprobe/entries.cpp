#include "dumps/msprobe/entries.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/errors.hpp"
#include "base/record_memory.hpp"
#include "base/text.hpp"
#include "dumps/msprobe/backward.hpp"
#include "dumps/msprobe/context.hpp"
#include "dumps/msprobe/tracing.hpp"

namespace opcheck::msprobe {
namespace {

namespace fs = std::filesystem;

/// MindSpore's Mint functions follow PyTorch's signatures. Its others only share names with them.
const Spelling* spelling_of(const EntryName& name) {
  if (name.direction.empty()) return nullptr;
  if (name.is_module) return find_module_class(name.api);
  if (name.prefix == "Mint") return find_function("Torch", name.api);
  if (name.prefix == "MintFunctional") return find_function("Functional", name.api);
  for (const char* prefix : {"Functional", "Torch", "Tensor", "VF", "Aten", "NPU"}) {
    if (name.prefix == prefix)
      return find_function(name.prefix == "VF" || name.prefix == "Aten" ? "Torch" : prefix, name.api);
  }
  return nullptr;
}

/// MindSpore's compiled functions, MindSpeed's kernels, and whatever the user has registered with msProbe.
bool is_custom(const EntryName& name) {
  static const std::vector<std::string> stock =
      split("Functional Torch Tensor VF Aten NPU Mint MintFunctional Primitive Module Cell", ' ');
  return !name.direction.empty() && !is_collective(name) && std::ranges::count(stock, name.prefix) == 0;
}

/// torch_npu's and MindSpore's functions need not return all that their namesakes in PyTorch do.
OutputForm output_form_of(const EntryName& name, const Json& entry) {
  if (!member(member(entry, "input_kwargs"), "out").is_null()) return OutputForm::given;
  return name.prefix == "NPU" || name.prefix.starts_with("Mint") ? OutputForm::open : OutputForm::framework;
}

/// A parameter's gradient is written as a list of one tensor.
std::optional<double> figure_of(const Json& gradient, const char* key) {
  return number_of(member(gradient.is_array() && gradient.size() == 1 ? gradient[0] : gradient, key));
}

bool is_all_zeros(const Json& gradient) {
  return figure_of(gradient, "Max") == 0 && figure_of(gradient, "Min") == 0;
}

bool holds_nan(const Json& gradient) { return std::isnan(figure_of(gradient, "Max").value_or(0)); }

/// Tied parameters are one tensor, so their statistics are the same to the last digit.
std::string fingerprint(const Json& parameter) {
  std::string text;
  for (const char* key : {"shape", "Max", "Min", "Mean", "Norm"}) text += member(parameter, key).dump();
  return member(parameter, "Max") == member(parameter, "Min") ? "" : text;
}

class Reader final : public EntryReader {
 public:
  Reader(const fs::path& index, const DumpHints& hints, Dump& dump)
      : index_(index),
        hints_(hints),
        dump_(dump),
        context_(index.parent_path().empty() ? "." : index.parent_path(), dump.notes) {
    find_gradients_of_previous_step();
  }

  [[nodiscard]] bool needs(const std::string& key, std::string_view text) const override {
    if (hints_.operators.empty()) return true;
    const EntryName name(key);
    const Spelling* spelling = spelling_of(name);
    // Any module's parameter may be tied to that of a chosen one.
    return !is_left_out(spelling != nullptr ? spelling->op : nullptr) ||
           (name.is_module && text.find("\"parameters\"") != std::string_view::npos);
  }

  void add(const std::string& prefix, const std::string& key, const Json& entry) override {
    const EntryName name(key);
    const Spelling* spelling = spelling_of(name);
    Call call;
    call.id = prefix + key;
    call.origin = context_.origin(name);
    call.op = spelling != nullptr ? spelling->op : nullptr;
    call.op_name = spelling != nullptr ? spelling->op->name : name.api;
    call.backward = !name.direction.empty() && name.direction != "forward";
    call.is_custom = is_custom(name);
    call.output_form = output_form_of(name, entry);
    if (name.is_module && name.direction == "forward") note_parameters(name, entry);
    call.obstacle = is_left_out(call.op) ? Obstacle{Verdict::skip, "not chosen", true} : attempt([&] {
      if (!entry.is_object()) malformed(index_, "the entry");
      if (name.direction.empty()) decline("its name is not of a form that msProbe writes");
      if (name.api == "__setitem__" || name.api == "__bool__")
        nothing_to_check("msProbe records no tensor as its result");
      if (spelling == nullptr) decline_unknown(name);
      call.backward ? fill_backward(call, name, entry) : fill_forward(call, name, *spelling, entry);
    });
    if (hints_.traces || call.is_unchecked()) {
      Trace trace = trace_of(name, entry, index_);
      if (const std::string parent = context_.parent(key); !parent.empty()) trace.parent = prefix + parent;
      call.trace = memory::make_record(std::move(trace));
    }
    positions_[key] = dump_.calls.size();
    dump_.calls.push_back(std::move(call));
    if (name.direction == "backward") complete_parameter_gradients(name);
  }

 private:
  /// What is kept of a forward entry, and of its backward entries until both have come.
  struct Record {
    const Spelling* spelling;
    bool in_place;
    std::vector<std::string> fingerprints;
    Json backward;
    Json parameter_gradients;
    std::size_t waiting = 0;  ///< The position of the call for the parameters' gradients
  };

  /// Under --op, a check needs no more than the name of a call of another operator, or of none.
  [[nodiscard]] bool is_left_out(const Operator* op) const {
    if (hints_.operators.empty() || hints_.traces) return false;
    return op == nullptr || std::ranges::none_of(hints_.operators, [op](const Spelling* chosen) {
             return chosen->op->name == op->name || chosen->op->forward == op->name;
           });
  }

  [[noreturn]] void decline_unknown(const EntryName& name) const {
    if (is_collective(name)) nothing_to_check("a collective, whose other operands are on other ranks");
    if (!name.is_module) decline("unknown operator");
    if (containers_.contains(name.path) || !context_.children(name.forward).empty())
      nothing_to_check("a module whose calls are checked one by one");
    throw Unsupported("a module that is not one known operator",
                      "Capture at level L1 or mix, so that the calls inside it are recorded");
  }

  void note_parameters(const EntryName& name, const Json& entry) {
    ++uses_[name.path];
    latest_use_[name.path] = name.forward;
    for (std::string path = name.path; !path.empty();) {
      path.resize(path.find('.') == std::string::npos ? 0 : path.rfind('.'));
      if (!containers_.insert(path).second) break;
    }
    for (const Json& parameter : member(entry, "parameters"))
      owners_[fingerprint(parameter)].insert(name.path);
  }

  void fill_forward(Call& call, const EntryName& name, const Spelling& spelling, const Json& entry) {
    call.attributes = spelling.presets;
    if (name.is_module) adopt_module_attributes(call, name);
    const bool has_inplace_flag = bind_forward_entry(call, spelling, entry, name.is_module, index_);
    const bool in_place = name.api.starts_with("__i") ||
                          (name.api.ends_with('_') && !name.api.ends_with("__")) || has_inplace_flag;
    Record record{&spelling, in_place, {}, {}, {}};
    for (const Json& parameter : member(entry, "parameters"))
      record.fingerprints.push_back(fingerprint(parameter));
    records_.insert_or_assign(name.forward, std::move(record));
  }

  /// A module records no attribute. The one call that it made does; without that, they are guessed.
  void adopt_module_attributes(Call& call, const EntryName& name) {
    std::vector<const Call*> parts;
    for (const std::string& child : context_.children(name.forward)) {
      if (EntryName(child).is_module) nothing_to_check("a module whose calls are checked one by one");
      const auto position = positions_.find(child);
      // A batch norm also counts its batches.
      if (position != positions_.end() &&
          !(call.op_name == "batch_norm" && dump_.calls[position->second].op_name == "add")) {
        parts.push_back(&dump_.calls[position->second]);
      }
    }
    const bool alone =
        parts.size() == 1 && (context_.children(name.forward).size() == 1 || call.op_name == "batch_norm");
    if (alone && parts[0]->op == call.op && !parts[0]->obstacle) {
      call.attributes = parts[0]->attributes;
      if (call.op_name == "batch_norm") call.inputs = parts[0]->inputs;
      return;
    }
    if (!parts.empty()) nothing_to_check("a module whose calls are checked one by one");
    if (call.op_name == "batch_norm")
      decline("a module's running statistics are not recorded. Capture at level L1 or mix");
    call.from_module = true;
    for (const auto& [attribute, value] : hints_.attributes) {
      if (call.op->signature.find(attribute) != nullptr) call.attributes[attribute] = value;
    }
    const auto& parameters = call.op->signature.parameters();
    const bool has_attributes = std::any_of(parameters.begin(), parameters.end(), [](const Parameter& p) {
      return p.kind == Parameter::Kind::attribute;
    });
    if (has_attributes && call.attributes.empty() && !call.op->guesses && call.op_name != "embedding") {
      decline("a module's attributes are not recorded. Give them with --attr, or capture at level L1 or mix");
    }
  }

  Forward forward_of(const EntryName& name) {
    const auto record = records_.find(name.forward);
    if (record == records_.end()) {
      const auto position = positions_.find(name.forward);
      const Call* forward = position != positions_.end() ? &dump_.calls[position->second] : nullptr;
      const bool is_unchecked = forward != nullptr && forward->is_unchecked();
      throw_obstacle({Verdict::skip, "its forward entry is missing, or cannot be checked", !is_unchecked,
                      is_unchecked ? "See the remedy for its forward entry" : ""});
    }
    return {dump_.calls[positions_.at(name.forward)], *record->second.spelling, record->second.in_place};
  }

  void fill_backward(Call& call, const EntryName& name, const Json& entry) {
    const Forward forward = forward_of(name);
    if (!name.is_module) return bind_function_gradients(call, forward, entry, index_);
    Record& record = records_.at(name.forward);
    if (name.direction == "backward") {
      if (!record.fingerprints.empty()) record.backward = entry;
      return bind_module_gradient(call, forward, entry, index_);
    }
    const auto is_tied = [&](const std::string& print) {
      return !print.empty() && owners_[print].size() > 1;
    };
    const int uses = std::exchange(uses_[name.path], 0);
    const bool is_first = ++gradient_entries_[name.path] == 1;
    // Several uses hardly cancel, so a gradient of zeros is judged all the same.
    if (!std::ranges::all_of(entry, is_all_zeros)) {
      if (std::ranges::any_of(record.fingerprints, is_tied) || (uses > 1 && is_first)) {
        const bool has_nan = std::ranges::any_of(entry, holds_nan);
        throw_obstacle(
            {Verdict::skip,
             "a parameter that is tied, or used more than once, holds the sum of all its gradients", !has_nan,
             has_nan ? "Find the call where NaN began, with `opcheck overflow`" : ""});
      }
      if (uses != 1 || !is_latest_use(name)) {
        throw Unsupported(
            "several micro-batches were under way, and the dump does not say whose gradient this is",
            "Capture a step of one micro-batch");
      }
    }
    if (!record.backward.is_null()) return bind_parameters(call, name, entry, record.backward);
    record.parameter_gradients = entry;
    record.waiting = dump_.calls.size();
    nothing_to_check("the module has no backward entry, which would hold the incoming gradient");
  }

  /// A module's parameters may get their gradients before its backward entry is written.
  void complete_parameter_gradients(const EntryName& name) {
    const auto found = records_.find(name.forward);
    if (found == records_.end() || found->second.parameter_gradients.is_null()) return;
    const Record& record = found->second;
    Call& call = dump_.calls[record.waiting];
    call.obstacle =
        attempt([&] { bind_parameters(call, name, record.parameter_gradients, record.backward); });
  }

  [[nodiscard]] bool is_latest_use(const EntryName& name) const {
    return latest_use_.at(name.path) == name.forward;
  }

  /// msProbe records a parameter's gradient after it has been added to that of the last backward pass, unless
  /// that was cleared. That pass may be in this index, or in the previous step's.
  void bind_parameters(Call& call, const EntryName& name, const Json& entry, const Json& incoming) {
    bind_parameter_gradients(call, forward_of(name), entry, incoming, index_);
    if (const auto earlier = last_gradients_.find(name.path); earlier != last_gradients_.end())
      add_earlier_gradients(call, dump_.calls[earlier->second]);
    // The call is either waiting in the dump, or about to be added to it.
    const Record& record = records_.at(name.forward);
    last_gradients_[name.path] = record.parameter_gradients.is_null() ? dump_.calls.size() : record.waiting;
  }

  void find_gradients_of_previous_step() {
    const Origin here = context_.origin(EntryName(""));
    for (std::size_t i = dump_.calls.size(); here.step && i-- > 0;) {
      const Call& call = dump_.calls[i];
      if (!call.origin.step || *call.origin.step < *here.step - 1) break;
      if (call.origin.step == *here.step - 1 && call.origin.rank == here.rank && !call.obstacle &&
          call.attributes.contains("accumulated"))
        last_gradients_.emplace(call.origin.module, i);
    }
  }

  const fs::path& index_;
  const DumpHints& hints_;
  Dump& dump_;
  Context context_;
  std::unordered_map<std::string, std::size_t> positions_;
  std::unordered_map<std::string, Record> records_;
  std::set<std::string> containers_;           ///< The paths of the modules that hold others
  std::unordered_map<std::string, int> uses_;  ///< By module path, since its last gradient
  std::unordered_map<std::string, int> gradient_entries_;
  std::unordered_map<std::string, std::string> latest_use_;        ///< The forward entry, by module path
  std::unordered_map<std::string, std::size_t> last_gradients_;    ///< The call's position, by module path
  std::unordered_map<std::string, std::set<std::string>> owners_;  ///< Module paths by fingerprint
};

}  // namespace

std::unique_ptr<EntryReader> make_entry_reader(const fs::path& index, const DumpHints& hints, Dump& dump) {
  return std::make_unique<Reader>(index, hints, dump);
}

}  // namespace opcheck::msprobe
