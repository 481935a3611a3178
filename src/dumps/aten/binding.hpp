#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "dumps/native/foreign.hpp"
#include "dumps/source_views.hpp"

namespace opcheck::aten {

/// A call on its way from ATen's names to an operator's.
struct Binding {
  std::string op;
  std::string
      shown_as;     ///< The operator that users know it by, if not `op` or the one whose gradient that is
  Arguments given;  ///< The attributes
  std::map<std::string, TensorSource> inputs;
  std::vector<std::optional<TensorSource>> outputs;
  std::vector<std::string> missing_outputs = {};  ///< See Call

  /// These are Errors if the record lacks the tensor.
  [[nodiscard]] const TensorSource& input(const std::string& name) const;
  [[nodiscard]] const TensorSource& output(std::size_t number = 0) const;

  void set(const std::string& name, Attribute value) { given.attributes[name] = std::move(value); }
  void drop(std::string_view names);  ///< Between spaces
  void rename(const std::string& from, const std::string& to);
  void keep_outputs(std::size_t count) { outputs.resize(std::min(count, outputs.size())); }

  /// Stands in for a forward argument of which the gradient needs, and ATen passes, only the shape.
  void bind_zeros(const std::string& name, const Shape& shape, DType dtype);
};

inline const Shape& shape_of(const TensorSource& source) { return source.statistics->shape; }
inline DType dtype_of(const TensorSource& source) { return source.statistics->dtype; }

/// The extent of an axis counted from either end.
Index extent_of(const TensorSource& source, Index axis);

TensorSource expanded(const TensorSource& source, const Shape& shape);

/// first, first + step, ...
TensorSource progression(Index first, Index count, Index step, DType dtype = DType::int64);

/// An ATen operator that is more than the function of the same name in dumps/spelling_table.cpp.
struct Row {
  std::string_view names;  ///< Between spaces, without a last underscore. Here and in `op`, # is 1, 2 and 3
  std::string_view op;
  std::string_view changes = {};      ///< "a:b" renames an argument, "a:_" drops one, and "a=1" sets one
  void (*adapt)(Binding&) = nullptr;  ///< Runs after the changes
};

const std::vector<Row>& rows();

}  // namespace opcheck::aten
