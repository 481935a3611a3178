#include "base/errors.hpp"
#include "ops/operator.hpp"

namespace opcheck {
namespace {

Output embedding(const Arguments& a) {
  const Tensor indices = a.tensor("input");
  const Tensor table = a.tensor("weight");
  if (is_float(indices.dtype()) || table.rank() != 2) {
    reject("an embedding takes integer indices and then a matrix, not {} {} and {}", name(indices.dtype()),
           to_string(indices.shape()), to_string(table.shape()));
  }
  Shape rows;
  for (const double index : indices.values()) {
    if (index < 0 || index >= static_cast<double>(table.extent(0)))
      reject("the index {} is outside a table of {} rows", index, table.extent(0));
    rows.push_back(static_cast<Index>(index) * table.strides()[0]);
  }
  Shape shape = indices.shape();
  shape.push_back(table.extent(1));
  const Expr x = gathered(table, {rows, merged_offsets({{table.extent(1), table.strides()[1]}})});
  if (!a.has("max_norm")) return exactly({x, shape});

  const double p = a.real("norm_type");
  const Expr norm = stored(pow(sum(pow(abs(x), p), {1}), 1 / Expr(p)), a.dtype);
  const Expr shrink = stored(a.real("max_norm") / (norm + 1e-7), a.dtype);
  return {x * -maximum(-shrink, -1), shape};
}

}  // namespace

std::vector<Operator> indexing_operators() {
  return {{"embedding",
           "Tensor input, Tensor weight, padding_idx=None, max_norm=None, norm_type=2, "
           "scale_grad_by_freq=False, sparse=False",
           embedding, Yields::like_input}};
}

}  // namespace opcheck
