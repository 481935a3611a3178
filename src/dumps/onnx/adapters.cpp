#include "dumps/onnx/adapters.hpp"

#include "base/errors.hpp"
#include "ops/families.hpp"
#include "tensor/onnx_tensor.hpp"

namespace opcheck::onnx {
namespace {

Tensor loaded_parameter(const TensorSource& source, int position) {
  if (!source.saved)
    nothing_to_check("the values of its input {} say what it does, and were not saved", position);
  return source.load();
}

}  // namespace

Shape integers_at(Binding& b, int position) {
  const Tensor values = loaded_parameter(b.input(position), position);
  if (!is_float(values.dtype())) return integers_of(values);
  Shape whole;
  for (const double value : values.values()) {
    if (!(std::abs(value) < 0x1p62)) reject("its input {} holds {}, where a count belongs", position, value);
    whole.push_back(static_cast<Index>(value));
  }
  return whole;
}

std::vector<double> reals_at(Binding& b, int position) {
  return loaded_parameter(b.input(position), position).values();
}

Attribute number_at(Binding& b, int position) {
  if (element_count(b.shape(position)) != 1) reject("its input {} must be a single number", position);
  if (is_float(b.dtype(position))) return reals_at(b, position)[0];
  const Index whole = integers_at(b, position)[0];
  if (whole < 0 && b.dtype(position) == DType::uint64)
    decline("its input {} is beyond the range of int64", position);
  return whole;
}

Shape attribute_or_input(Binding& b, const std::string& name, int position) {
  return b.has_input(position) ? integers_at(b, position) : b.integers(name, {});
}

std::vector<double> real_list(Binding& b, const std::string& name) {
  b.ignore(name);
  if (const auto* list =
          b.given(name) ? std::get_if<std::vector<double>>(&b.foreign.attributes.at(name)) : nullptr)
    return *list;
  const Shape whole = b.integers(name, {});
  return {whole.begin(), whole.end()};
}

Attribute dtype_attribute(Binding& b, const std::string& name) {
  const Index code = b.integer(name, 0);
  if (code == 0) return {};
  return std::string(opcheck::name(onnx_dtype(code)));
}

Shape output_positions(const Binding& b) {
  Shape positions;
  for (Index i = 0; i < std::ssize(b.foreign.outputs); ++i) {
    if (b.foreign.outputs[i]) positions.push_back(i);
  }
  return positions.empty() ? Shape{0} : positions;
}

const Statistics* first_output(const Binding& b) {
  return b.call.outputs.empty() ? nullptr : b.call.outputs[0].statistics.get();
}

void reshape_output(Binding& b, const Shape& expected, const Shape& judged) {
  if (first_output(b) == nullptr) return;
  if (first_output(b)->shape != expected)
    reject("the output has shape {}, but this {} gives {}", to_string(first_output(b)->shape), b.foreign.name,
           to_string(expected));
  b.call.outputs[0] = reshaped(b.call.outputs[0], judged);
}

}  // namespace opcheck::onnx
