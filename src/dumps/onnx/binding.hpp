#pragma once

#include <functional>
#include <set>

#include "dumps/native/foreign.hpp"
#include "dumps/source_views.hpp"

namespace opcheck::onnx {

inline const Shape& shape_of(const TensorSource& source) { return source.statistics->shape; }

TensorSource transposed(const TensorSource& source);

/// Fills in a Call from one node. Inputs go by position, since ONNX renames them between opsets.
class Binding {
 public:
  Binding(const native::ForeignCall& node, Call& call);

  [[nodiscard]] int opset() const { return *node_.opset; }

  // The node. Whatever is not read through these makes finish() decline.

  [[nodiscard]] bool has(int position) const { return node_.inputs.contains(std::to_string(position)); }
  [[nodiscard]] int input_count() const { return static_cast<int>(node_.inputs.size()); }
  TensorSource input(int position);
  Shape shape(int position = 0) { return shape_of(input(position)); }
  int rank(int position = 0) { return rank_of(shape(position)); }
  DType dtype(int position = 0) { return input(position).statistics->dtype; }

  /// The elements of a small input that is a parameter in all but name.
  Shape integers_at(int position);
  std::vector<double> reals_at(int position);
  Attribute number_at(int position);

  [[nodiscard]] bool given(const std::string& name) const { return node_.attributes.contains(name); }
  Index integer(const std::string& name, std::optional<Index> otherwise = std::nullopt);
  bool flag(const std::string& name, bool otherwise = false) { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(const std::string& name, std::optional<double> otherwise = std::nullopt);
  std::string text(const std::string& name, const std::string& otherwise);
  Shape integers(const std::string& name, const Shape& otherwise = {});
  std::vector<double> reals(const std::string& name);

  /// A list that later opsets moved from an attribute to an input. Empty if it is neither.
  Shape integers(const std::string& name, int position) {
    return has(position) ? integers_at(position) : integers(name);
  }

  /// An attribute that holds one of ONNX's type codes, as a dtype's name. None if it is absent or 0.
  Attribute dtype_named(const std::string& name);

  /// An attribute that is a tensor, which a record lists among the inputs.
  std::optional<TensorSource> tensor(const std::string& name);

  /// For an attribute or input that cannot change the result.
  void ignore(const std::string& name) { read_.insert(name); }

  [[nodiscard]] bool has_one_output() const { return results() == Shape{0}; }

  /// The positions of the outputs that the node has.
  [[nodiscard]] Shape results() const;

  /// What the record says of the first output, or null.
  [[nodiscard]] const Statistics* output() const;

  // The call.

  /// Binds inputs 0, 1, ... to the names in `inputs`, between spaces, where the node has them.
  /// Reports and --op call it `known_as`, the general operator of which it is a form.
  Binding& use(const std::string& op, std::string_view inputs = "input", const std::string& known_as = "");
  Binding& set(const std::string& name, Attribute value);
  Binding& bind(const std::string& name, TensorSource source);
  Binding& bind_all(const std::string& list);

  /// The first output must have the shape `due`, and is judged in the shape `judged`.
  void reshape_output(const Shape& due, const Shape& judged);
  void transpose_output();
  void keep_first_output();

  void finish() const;

 private:
  /// Null if it is absent.
  template <class Type>
  const Type* attribute(const std::string& name, bool required);

  const native::ForeignCall& node_;
  Call& call_;
  std::set<std::string> read_;
};

using Bind = std::function<void(Binding&)>;

/// By operator name. Those of com.microsoft start with "ms:".
using Table = std::vector<std::pair<std::string, Bind>>;

// The families, one file each.
Table elementwise_nodes();
Table movement_nodes();
Table row_nodes();
Table window_nodes();

/// For a node whose inputs are the operator's, and which has no attribute.
Bind plain(const std::string& op, const std::string& inputs = "input", const std::string& known_as = "");

}  // namespace opcheck::onnx
