#include "dumps/onnx/binding.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/onnx/onnx.hpp"
#include "ops/families.hpp"

namespace opcheck::onnx {
namespace {

Tensor loaded_parameter(const TensorSource& source, int position) {
  if (!source.saved)
    nothing_to_check("the values of its input {} say what it does, and were not saved", position);
  return source.load();
}

std::vector<Call> bind_node(const std::string& name, const native::ForeignCall& foreign, const Call& blank,
                            const Operator*& op) {
  static const std::map<std::string, Bind> binders = [] {
    std::map<std::string, Bind> all;
    for (const auto family : {elementwise_nodes, movement_nodes, row_nodes, window_nodes}) {
      for (auto& row : family()) all.insert(std::move(row));
    }
    return all;
  }();
  const auto found = binders.find(name);
  if (found == binders.end() || blank.backward) decline("this operator is not supported");
  Call call = blank;
  Binding binding(foreign, call);
  const std::optional<Obstacle> obstacle = attempt([&] {
    found->second(binding);
    binding.finish();
  });
  op = call.op;
  if (obstacle) throw_obstacle(*obstacle);
  return {call};
}

}  // namespace

std::vector<Call> bind_standard(const native::ForeignCall& foreign, const Call& blank, const Operator*& op) {
  return bind_node(foreign.name, foreign, blank, op);
}

std::vector<Call> bind_microsoft(const native::ForeignCall& foreign, const Call& blank, const Operator*& op) {
  return bind_node(fmt::format("ms:{}", foreign.name), foreign, blank, op);
}

Bind plain(const std::string& op, const std::string& inputs, const std::string& known_as) {
  return [=](Binding& b) { b.use(op, inputs, known_as); };
}

TensorSource transposed(const TensorSource& source) {
  Shape shape = shape_of(source);
  if (shape.size() < 2) return source;
  std::swap(shape.end()[-2], shape.back());
  return viewed(source, shape, [](const Tensor& x) { return x.transposed(); });
}

Binding::Binding(const native::ForeignCall& node, Call& call) : node_(node), call_(call) {
  if (!node.opset) reject("it lacks its 'opset'");
  for (const std::optional<TensorSource>& output : node.outputs) {
    if (output) call.outputs.push_back(*output);
  }
  ignore("consumed_inputs");
}

TensorSource Binding::input(int position) {
  const std::optional<TensorSource> source = tensor(std::to_string(position));
  if (!source) reject("{} lacks its input {}", node_.name, position);
  return *source;
}

std::optional<TensorSource> Binding::tensor(const std::string& name) {
  read_.insert(name);
  const auto found = node_.inputs.find(name);
  return found == node_.inputs.end() ? std::nullopt : std::optional(found->second);
}

Shape Binding::integers_at(int position) {
  const Tensor values = loaded_parameter(input(position), position);
  if (!is_float(values.dtype())) return integers_of(values);
  Shape whole;
  for (const double value : values.values()) {
    if (!(std::abs(value) < 0x1p62)) reject("its input {} holds {}, where a count belongs", position, value);
    whole.push_back(static_cast<Index>(value));
  }
  return whole;
}

std::vector<double> Binding::reals_at(int position) {
  return loaded_parameter(input(position), position).values();
}

Attribute Binding::number_at(int position) {
  if (element_count(shape(position)) != 1) reject("its input {} must be a single number", position);
  if (is_float(dtype(position))) return reals_at(position)[0];
  const Index whole = integers_at(position)[0];
  if (whole < 0 && dtype(position) == DType::uint64)
    decline("its input {} is beyond the range of int64", position);
  return whole;
}

template <class Type>
const Type* Binding::attribute(const std::string& name, bool required) {
  read_.insert(name);
  if (!given(name) && required) reject("{} lacks its attribute '{}'", node_.name, name);
  if (!given(name)) return nullptr;
  const Type* value = std::get_if<Type>(&node_.attributes.at(name));
  if (value == nullptr) reject("the attribute '{}' of {} has the wrong type", name, node_.name);
  return value;
}

Index Binding::integer(const std::string& name, std::optional<Index> otherwise) {
  const auto* value = attribute<Index>(name, !otherwise);
  return value != nullptr ? *value : otherwise.value_or(0);
}

double Binding::real(const std::string& name, std::optional<double> otherwise) {
  if (given(name) && std::holds_alternative<Index>(node_.attributes.at(name)))
    return static_cast<double>(integer(name));
  const auto* value = attribute<double>(name, !otherwise);
  return value != nullptr ? *value : otherwise.value_or(0);
}

std::string Binding::text(const std::string& name, const std::string& otherwise) {
  const auto* value = attribute<std::string>(name, false);
  return value != nullptr ? *value : otherwise;
}

Shape Binding::integers(const std::string& name, const Shape& otherwise) {
  const auto* value = attribute<Shape>(name, false);
  return value != nullptr ? *value : otherwise;
}

std::vector<double> Binding::reals(const std::string& name) {
  if (given(name) && !std::holds_alternative<Shape>(node_.attributes.at(name)))
    return *attribute<std::vector<double>>(name, true);
  const Shape whole = integers(name);
  return {whole.begin(), whole.end()};
}

Attribute Binding::dtype_named(const std::string& name) {
  static const std::map<Index, std::string> names = {
      {1, "fp32"},    {2, "uint8"},   {3, "int8"},  {4, "uint16"},    {5, "int16"},
      {6, "int32"},   {7, "int64"},   {9, "bool"},  {10, "fp16"},     {11, "fp64"},
      {12, "uint32"}, {13, "uint64"}, {16, "bf16"}, {17, "fp8_e4m3"}, {19, "fp8_e5m2"}};
  const Index code = integer(name, 0);
  if (code == 0) return {};
  if (!names.contains(code)) decline("the ONNX element type {} is not supported", code);
  return names.at(code);
}

Shape Binding::results() const {
  Shape positions;
  for (Index i = 0; i < std::ssize(node_.outputs); ++i) {
    if (node_.outputs[i]) positions.push_back(i);
  }
  return positions.empty() ? Shape{0} : positions;
}

const Statistics* Binding::output() const {
  return call_.outputs.empty() ? nullptr : call_.outputs[0].statistics.get();
}

Binding& Binding::use(const std::string& op, std::string_view inputs, const std::string& known_as) {
  call_.op = find_operator(op);
  if (call_.op == nullptr) decline("it needs the operator {}, which is not supported", op);
  call_.op_name = known_as.empty() ? op : known_as;
  if (call_.op->signature.find("results") != nullptr) set("results", results());
  int position = 0;
  for (const std::string& name : inputs.empty() ? std::vector<std::string>() : split(inputs, ' ')) {
    if (has(position)) bind(name, input(position));
    ++position;
  }
  return *this;
}

Binding& Binding::set(const std::string& name, Attribute value) {
  if (!is_none(value)) call_.attributes[name] = std::move(value);
  return *this;
}

Binding& Binding::bind(const std::string& name, TensorSource source) {
  call_.inputs[name] = std::move(source);
  return *this;
}

Binding& Binding::bind_all(const std::string& list) {
  for (int i = 0; i < input_count(); ++i) bind(fmt::format("{}.{}", list, i), input(i));
  return *this;
}

void Binding::reshape_output(const Shape& due, const Shape& judged) {
  if (output() == nullptr) return;
  if (output()->shape != due)
    reject("the output has shape {}, but this {} gives {}", to_string(output()->shape), node_.name,
           to_string(due));
  call_.outputs[0] = reshaped(call_.outputs[0], judged);
}

void Binding::transpose_output() {
  if (output() != nullptr) call_.outputs[0] = transposed(call_.outputs[0]);
}

void Binding::keep_first_output() { call_.outputs.resize(std::min<std::size_t>(call_.outputs.size(), 1)); }

void Binding::finish() const {
  for (const auto& [name, value] : node_.attributes) {
    if (!read_.contains(name)) decline("the attribute '{}' of {} is not supported", name, node_.name);
  }
  for (const auto& [name, source] : node_.inputs) {
    if (!read_.contains(name)) decline("the input {} of {} is not supported", name, node_.name);
  }
  if (results().back() >= std::ssize(results()) && !call_.attributes.contains("results"))
    decline("{} without one of its earlier outputs is not supported", node_.name);
}

}  // namespace opcheck::onnx
