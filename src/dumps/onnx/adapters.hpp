#pragma once

// What the adapters of ONNX nodes share. Inputs go by position, since ONNX renames them between opsets.

#include <functional>

#include "dumps/binding.hpp"

namespace opcheck::onnx {

using Adapter = std::function<void(Binding&)>;

// The families, one file each. The names of com.microsoft start with "ms:".
SpellingRows<> elementwise_nodes();
SpellingRows<> movement_nodes();
SpellingRows<> recurrent_nodes();
SpellingRows<> row_nodes();
SpellingRows<> window_nodes();

inline int opset(const Binding& b) { return *b.foreign.opset; }

/// The elements of a small input that acts as an attribute.
Shape integers_at(Binding& b, int position);
std::vector<double> reals_at(Binding& b, int position);
Attribute number_at(Binding& b, int position);

/// A list that later opsets moved from an attribute to an input. Empty if it is neither.
Shape attribute_or_input(Binding& b, const std::string& name, int position);

/// An attribute that is a list of floats. Empty if it is absent.
std::vector<double> real_list(Binding& b, const std::string& name);

/// An attribute that holds one of ONNX's type codes, as a dtype's name. None if it is absent or 0.
Attribute dtype_attribute(Binding& b, const std::string& name);

/// The positions of the outputs that the node has.
Shape output_positions(const Binding& b);
inline bool has_one_output(const Binding& b) { return output_positions(b) == Shape{0}; }

/// What the record says of the first output, or null.
const Statistics* first_output(const Binding& b);

/// The first output must have the shape `expected`, and is judged in the shape `judged`.
void reshape_output(Binding& b, const Shape& expected, const Shape& judged);

}  // namespace opcheck::onnx
