// Operators that make new values.

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "ops/families.hpp"
#include "reference/value_reader.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck {
namespace {

/// arange(end), or arange(start, end, step).
Output arange(const Arguments& a) {
  const bool from_zero = !a.has("end") || !a.has("start");
  const Tensor start = from_zero ? Tensor::scalar(DType::int64, 0) : a.tensor("start");
  const Tensor step = a.tensor("step");
  const Tensor end = a.tensor(a.has("end") ? "end" : "start");
  if (start.size() * step.size() * end.size() != 1) reject("its bounds must be single numbers");
  const double count =
      std::ceil(static_cast<double>(end.at(0) - start.at(0)) / static_cast<double>(step.at(0)));
  if (!(count >= 0 && count <= 1 << 30)) reject("its bounds give {} elements", count);
  // PyTorch's CPU kernel starts each vector from a stored value.
  const Expr value = start + positions({static_cast<Index>(count)}) * step;
  return with_storage_error(value, abs(value) + 16 * abs(step), a.dtype);
}

/// PyTorch counts each half from its own end, with a step that it has stored.
Output linspace(const Arguments& a) {
  if (!is_float(a.dtype)) decline("only a linspace of floats is supported");
  const Expr start = a.expr("start").reshaped({});
  const Expr end = a.expr("end").reshaped({});
  const Index count = table_size(a.integers("steps", 1, 0)[0]);
  const auto last = static_cast<double>(std::max<Index>(count - 1, 1));
  const Expr step = stored((stored(end, a.dtype) - stored(start, a.dtype)) / last, a.dtype);
  const Expr place = positions({count});
  const Expr value = where(less(2 * place, last), stored(start, a.dtype) + stored(place * step, a.dtype),
                           stored(end, a.dtype) - stored((last - place) * step, a.dtype));
  // Its CPU kernel starts each vector from a stored value, which may lie in the other half.
  const Expr reach = minimum(16 * abs(step), abs(end - start));
  return with_storage_error(with_library_error(value, reach), abs(value) + 2 * reach, a.dtype);
}

Output eye(const Arguments& a) {
  const Index rows = table_size(a.integers("n", 1, 0)[0]);
  const Index columns = a.has("m") ? table_size(a.integers("m", 1, 0)[0]) : rows;
  return exactly(equal(positions({rows, 1}), positions({columns})));
}

Output full(const Arguments& a) {
  const Shape shape = a.has("size") || !a.has("input") ? a.integers("size") : a.expr("input").shape();
  const TypedExpr value = a.expr("fill_value").expanded(shape);
  return exactly(is_float(value.dtype()) && !is_float(a.dtype) && a.dtype != DType::boolean ? trunc(value)
                                                                                            : Expr(value));
}

Output one_hot(const Arguments& a) {
  const Tensor x = a.tensor("input");
  const Shape labels = integers_of(x);
  Index classes = a.integer("num_classes");
  if (classes == -1 && !labels.empty()) classes = table_size(std::ranges::max(labels) + 1.0L);
  return exactly(equal(x.unsqueezed(-1), positions({classes})));
}

Outputs nonzero(const Arguments& a) {
  const Tensor x = a.tensor("input");
  const auto values = all_values(x);
  Shape coordinates;
  Index count = 0;
  for (Index i = 0; i < std::ssize(values); ++i) {
    if (values[i] == 0) continue;
    for (const Index coordinate : unravel(i, x.shape())) coordinates.push_back(coordinate);
    ++count;
  }
  const Tensor all = Tensor::of_indices({count, x.rank()}, coordinates);
  if (!a.flag("as_tuple")) return exactly(Expr(all));
  Outputs columns;
  for (Index axis = 0; axis < x.rank(); ++axis)
    columns.push_back(exactly({Expr(all.sliced(1, axis, 1)), {count}}));
  if (columns.empty()) columns.push_back(exactly(broadcast(0, {count})));
  return columns;
}

}  // namespace

std::vector<Operator> creation_operators() {
  return {
      {"arange", "Operand start=None, Operand end=None, Operand step=1, dtype=None", arange,
       Yields::promoted},
      Operator{"full", "size=None, Operand fill_value, dtype=None, Tensor input=None", full, Yields::promoted,
               WideOperands::via_fp32}
          .with(Trait::fills),
      {"linspace", "Operand start, Operand end, steps, dtype=None", linspace},
      {"eye", "n, m=None, dtype=None", eye},
      {"one_hot", "Tensor input, num_classes=-1", one_hot, Yields::index},
      {"nonzero", "Tensor input, as_tuple=False", nonzero, Yields::index},
  };
}

}  // namespace opcheck
