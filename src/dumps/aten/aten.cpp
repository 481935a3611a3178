// From a record of PyTorch's dispatcher to a call: its row, its arguments' names, and lists of tensors.

#include "dumps/aten/aten.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/aten/binding.hpp"
#include "dumps/spellings.hpp"
#include "tensor/room.hpp"

namespace opcheck::aten {
namespace {

using native::ForeignCall;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// Arguments that say where or how a result is computed, not what it is.
bool is_inert(std::string_view name) {
  return is_among(
      name, {"device", "layout", "pin_memory", "memory_format", "non_blocking", "generator", "half_to_float",
             "sparse_grad", "benchmark", "deterministic", "cudnn_enabled", "allow_tf32", "implicit"});
}

/// These overloads take the tensors for their results as further arguments.
bool takes_results(std::string_view overload) {
  return overload.find("out") != std::string_view::npos ||
         is_among(overload, {"grad_input", "values", "values_stable", "dim_max", "dim_min"});
}

/// "tensors" of "tensors.0".
std::string stem(const std::string& name) { return name.substr(0, name.find('.')); }

std::string with_digit(std::string_view pattern, char digit) {
  std::string text(pattern);
  std::ranges::replace(text, '#', digit);
  return text;
}

struct Entry {
  const Row* row;
  std::string op;
};

const Entry* find_entry(const std::string& name) {
  static const auto entries = [] {
    std::map<std::string, Entry> by_name;
    for (const Row& row : rows()) {
      for (const char digit : {'1', '2', '3'}) {
        for (const std::string& each : split(with_digit(row.names, digit), ' '))
          by_name.emplace(each, Entry{&row, with_digit(row.op, digit)});
      }
    }
    return by_name;
  }();
  const auto found = entries.find(name);
  return found == entries.end() ? nullptr : &found->second;
}

/// All at once, since two arguments may swap names. An empty new name drops the argument.
template <class Map>
void rename_all(Map& arguments, const std::map<std::string, std::string>& new_names) {
  Map renamed;
  for (auto& [name, value] : arguments) {
    const std::string own = stem(name);
    const std::string usual =
        is_among(own, {"grad_out", "grad_out_", "dy"}) ? "grad_output" : canonical_keyword(own);
    auto found = new_names.find(own);
    if (found == new_names.end()) found = new_names.find(usual);
    const std::string& to = found == new_names.end() ? usual : found->second;
    if (!to.empty() && !is_inert(to)) renamed.emplace(to + name.substr(own.size()), std::move(value));
  }
  arguments = std::move(renamed);
}

void rename_all(Binding& b, const std::map<std::string, std::string>& new_names) {
  rename_all(b.inputs, new_names);
  rename_all(b.given.attributes, new_names);
  if (const auto* mode = std::get_if<Index>(&b.given.attribute("reduction")); mode && *mode >= 0 && *mode < 3)
    b.set("reduction", std::string(std::array{"none", "mean", "sum"}.at(*mode)));
}

void follow(const Entry& entry, Binding& b) {
  b.op = entry.op;
  std::map<std::string, std::string> new_names;
  Attributes presets;
  for (const std::string& change : split(entry.row->changes, ' ')) {
    if (const std::vector<std::string> sides = split(change, ':'); sides.size() == 2) {
      new_names[sides[0]] = sides[1] == "_" ? "" : sides[1];
    } else {
      const auto [name, value] = split_assignment(change, "the preset");
      presets[name] = name == "wrt" ? value : parse_attribute(value);
    }
  }
  rename_all(b, new_names);
  b.given.attributes.merge(presets);
  if (entry.row->adapt != nullptr) entry.row->adapt(b);
}

void follow(const Spelling& spelling, Binding& b) {
  b.op = spelling.op->name;
  const auto plain = [](const std::string& name) { return name.substr(name.starts_with('*') ? 1 : 0); };
  std::map<std::string, std::string> new_names;
  for (const auto& [keyword, parameter] : spelling.arguments)
    new_names[plain(keyword)] = plain(parameter.substr(0, parameter.find('|')));
  rename_all(b, new_names);
  b.given.attributes.insert(spelling.presets.begin(), spelling.presets.end());
}

/// An argument that the operator lacks may change the result, so the call is then not judged.
Call finished(Binding b, bool has_result_arguments, Call call) {
  call.op = find_operator(b.op);
  if (call.op == nullptr) decline("this form of it, {}, is not supported", b.op);
  const Operator& op = *call.op;
  call.op_name = !b.shown_as.empty() ? b.shown_as : op.forward.empty() ? op.name : op.forward;
  call.backward = call.backward || !op.forward.empty();
  call.output_form = has_result_arguments ? OutputForm::given : OutputForm::dispatched;
  call.missing_outputs = std::move(b.missing_outputs);
  for (auto& [name, source] : b.inputs) {
    const Parameter* parameter = op.signature.find(stem(name));
    if (stem(name) == "saved" || (parameter != nullptr && parameter->kind != Parameter::Kind::attribute)) {
      call.inputs[name] = std::move(source);
    } else if (parameter != nullptr || !has_result_arguments) {
      decline("a tensor as its argument '{}' is not supported", name);
    }
  }
  for (auto& [name, value] : b.given.attributes) {
    const Parameter* parameter = op.signature.find(name);
    if (is_none(value)) continue;
    if (parameter == nullptr) decline("its argument '{}' is not supported", name);
    if (parameter->kind == Parameter::Kind::operand && std::holds_alternative<std::string>(value))
      decline("'{}' as its argument '{}' is not supported", to_string(value), name);
    call.attributes[name] = std::move(value);
  }
  // A gradient's adapter has matched its outputs to their arguments. Other outputs are known by their places.
  const bool by_place = !call.attributes.contains("wrt");
  for (std::size_t i = 0; i < b.outputs.size(); ++i) {
    if (std::optional<TensorSource>& output = b.outputs[i]; !output) {
      if (by_place && op.forward.empty()) call.missing_outputs.push_back(fmt::format("output {}", i));
    } else if (!by_place || call.missing_outputs.empty()) {
      call.outputs.push_back(std::move(*output));
    }
  }
  return call;
}

Call bind_one(const std::string& name, const std::string& overload, const ForeignCall& foreign,
              const Call& blank, const Operator*& op) {
  static const Signature no_defaults = "";
  Binding b{"", "", {&no_defaults, {}, foreign.attributes, {}}, foreign.inputs, foreign.outputs};
  const std::string_view copy = "_copy";  // As in transpose_copy
  if (const Entry* entry = find_entry(name)) {
    const std::optional<Obstacle> obstacle = attempt([&] { follow(*entry, b); });
    op = find_operator(b.op);
    if (obstacle) throw_obstacle(*obstacle);
  } else if (const Spelling* spelling = find_function(
                 "Torch", name.substr(0, name.size() - (name.ends_with(copy) ? copy.size() : 0)))) {
    op = spelling->op;
    follow(*spelling, b);
  } else if (foreign.attributes.contains("generator") || name.starts_with("rand")) {
    nothing_to_check("its values are random");
  } else {
    decline("this operator is not supported");
  }
  Call call = finished(std::move(b), takes_results(overload), blank);
  if (const auto widens = foreign.attributes.find("half_to_float");
      widens != foreign.attributes.end() && widens->second == Attribute(true))
    call.output_form = OutputForm::framework;
  return call;
}

/// What an operator over lists does with their items at `position`, of `count`.
ForeignCall item_of(const ForeignCall& whole, std::size_t position, std::size_t count) {
  ForeignCall item;
  const std::string suffix = fmt::format(".{}", position);
  for (const auto& [name, source] : whole.inputs) {
    if (name == stem(name) || name.ends_with(suffix)) item.inputs[stem(name)] = source;
  }
  for (const auto& [name, value] : whole.attributes) {
    const auto take = [&, &name = name](const auto* list) {
      if (list != nullptr) item.attributes[name] = position < list->size() ? (*list)[position] : Attribute();
    };
    item.attributes[name] = value;
    take(std::get_if<Shape>(&value));
    take(std::get_if<std::vector<double>>(&value));
  }
  for (std::size_t i = position; i < whole.outputs.size(); i += count)
    item.outputs.push_back(whole.outputs[i]);
  return item;
}

}  // namespace

const TensorSource& Binding::input(const std::string& name) const {
  const auto found = inputs.find(name);
  if (found == inputs.end()) reject("it lacks the tensor for '{}'", name);
  return found->second;
}

const TensorSource& Binding::output(std::size_t number) const {
  if (number >= outputs.size()) reject("it lacks its output {}", number);
  const std::optional<TensorSource>& source = outputs[number];
  if (!source) reject("its output {} is null", number);
  return *source;
}

void Binding::drop(std::string_view names) {
  for (const std::string& name : split(names, ' ')) {
    inputs.erase(name);
    given.attributes.erase(name);
  }
}

void Binding::rename(const std::string& from, const std::string& to) {
  if (inputs.contains(from)) inputs[to] = input(from);
  if (given.attributes.contains(from)) set(to, given.attribute(from));
  drop(from);
}

void Binding::bind_zeros(const std::string& name, const Shape& shape, DType dtype) {
  element_count(shape);
  drop(name);
  inputs[name] = {input("grad_output").file, [=] { return Tensor::scalar(dtype, 0).expanded(shape); },
                  std::make_shared<const Statistics>(Statistics{dtype, shape, 0, 0, 0, 0})};
}

Index extent_of(const TensorSource& source, Index axis) {
  const Shape& shape = shape_of(source);
  if (shape.empty()) reject("a tensor of no dimensions has no axis {}", axis);
  return shape[normalize_axis(axis, rank_of(shape))];
}

TensorSource expanded(const TensorSource& source, const Shape& shape) {
  return viewed(source, shape, [shape](const Tensor& x) { return x.expanded(shape); });
}

TensorSource progression(Index first, Index count, Index step, DType dtype) {
  const auto load = [=] {
    const Room room(Index{1} << 20);
    return Tensor::of_indices({count}, outer_sum({first}, merged_offsets({{count, step}}))).converted(dtype);
  };
  return {"", load, std::make_shared<const Statistics>(Statistics{dtype, {count}, {}, {}, {}, {}})};
}

std::vector<Call> bind(const ForeignCall& foreign, const Call& blank, const Operator*& op) {
  std::string name = stem(foreign.name);
  const std::string overload = foreign.name.substr(std::min(name.size() + 1, foreign.name.size()));
  if (name.ends_with('_') && !name.ends_with("__")) name.pop_back();
  const std::string_view foreach = "_foreach_";
  if (!name.starts_with(foreach) && !name.starts_with("_fused_adam"))
    return {bind_one(name, overload, foreign, blank, op)};

  // Each item is a call of its own, so that it is named, replayed and extracted like any other.
  const std::size_t count = name.starts_with(foreach)
                                ? foreign.outputs.size()
                                : std::ranges::count_if(foreign.inputs, [](const auto& each) {
                                    return stem(each.first) == "self";
                                  });
  if (count == 0) nothing_to_check("its lists hold no tensor");
  if (find_entry(name) == nullptr) name.erase(0, foreach.size());
  std::vector<Call> calls;
  for (std::size_t position = 0; position < count; ++position) {
    calls.push_back(bind_one(name, overload, item_of(foreign, position, count), blank, op));
    calls.back().id += fmt::format("[{}]", position);
  }
  return calls;
}

}  // namespace opcheck::aten
