// Operators that pick elements by their order.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.hpp"
#include "ops/families.hpp"
#include "ops/shapes.hpp"
#include "reference/value_reader.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck {
namespace {

bool is_below(long double a, long double b) { return std::isnan(b) ? !std::isnan(a) : a < b; }

Tensor negated(const Tensor& x) {
  Tensor result = Tensor::zeros(DType::fp64, x.shape());
  std::ranges::transform(all_values(x), reinterpret_cast<double*>(result.writable_data()), std::negate());
  return result;
}

/// The values and positions of the best `count` along "dim". `positions_at`: which output has the positions.
Outputs best(const Arguments& a, Index count, bool largest, bool drop_axis, std::size_t positions_at = 1) {
  TypedExpr x = a.expr("input");
  const bool flat = !a.has("dim") || x.rank() == 0;
  Shape shape = flat ? Shape(x.rank(), 1) : x.shape();
  const int axis = flat ? 0 : normalize_axis(a.integer("dim"), x.rank());
  if (flat) x = x.reshaped({x.size()});
  if (count < 0) count = x.extent(axis);
  if (!flat) shape[axis] = count;
  if (drop_axis && !a.flag("keepdim"))
    shape.erase(shape.begin() + axis, flat ? shape.end() : shape.begin() + axis + 1);
  // A sort puts NaN above everything, but it is the minimum as well as the maximum.
  const bool mirrored = drop_axis && !largest && is_float(x.dtype());
  const Tensor order = a.order_of(x);
  const Tensor positions = ranking(mirrored ? negated(order) : order, axis, count, largest || mirrored,
                                   claimed_output(a, positions_at), !a.has("sorted") || a.flag("sorted"));
  return {exactly({gather_along(x, axis, positions), shape}), exactly({Expr(positions), shape})};
}

/// Of all elements, along an axis, or of two tensors.
Operator extreme(const std::string& name, bool largest) {
  const auto formula = [=](const Arguments& a) {
    if (a.has("other")) return find_operator(name + "imum")->formula(a);
    return a.has("dim") ? best(a, 1, largest, true) : find_operator("a" + name)->formula(a);
  };
  return Operator{name, "Tensor input, dim=None, keepdim=False, Tensor other=None", formula, Yields::promoted}
      .with_gradient("input other")
      .reading_outputs();
}

Operator position_of_extreme(std::string name, bool largest) {
  return {std::move(name), "Tensor input, dim=None, keepdim=False",
          [largest](const Arguments& a) { return best(a, 1, largest, true, 0)[1]; }, Yields::index};
}

Outputs topk(const Arguments& a) { return best(a, a.integers("k", 1, 0)[0], a.flag("largest"), false); }

/// A stable sort has no freedom.
Arguments free_unless_stable(Arguments a) {
  if (a.flag("stable")) a.outputs.clear();
  return a;
}

Outputs sort(const Arguments& a) { return best(free_unless_stable(a), -1, a.flag("descending"), false); }

/// Where the forward call's positions are not recorded, the gradient under test shows how it ordered ties.
Gradient in_claimed_order(const Formula& formula) {
  return [formula](Arguments a, const std::string& argument) {
    if (a.evaluate) return differentiated(formula, a, argument);
    const Tensor x = a.tensor("input");
    if (a.outputs.size() > 1 || x.rank() == 0 || !a.has("dim") || !a.has("claimed_gradient") ||
        a.tensor("claimed_gradient").shape() != x.shape() || a.tensor("grad_output").size() == 0)
      return differentiated(formula, a, argument);
    const int axis = normalize_axis(a.integer("dim"), x.rank());
    const Tensor g = a.tensor("grad_output").transposed(axis, -1);
    const Index length = x.extent(axis);
    const Index count = g.extent(-1);
    const auto values = all_values(x.transposed(axis, -1));
    const auto claimed = all_values(a.tensor("claimed_gradient").transposed(axis, -1));
    const auto incoming = all_values(g);
    const bool largest = a.flag("largest") || a.flag("descending");
    Shape order = integers_of(ranking(x, axis, length, largest, nullptr).transposed(axis, -1));
    Shape positions;
    for (Index i = 0; i < g.size(); ++i) {
      const Index line = i / count * length;
      const Index own = line + i % count;
      for (Index j = own; j < line + length && values[line + order[j]] == values[line + order[own]]; ++j) {
        if (claimed[line + order[j]] != incoming[i]) continue;
        std::swap(order[own], order[j]);
        break;
      }
      positions.push_back(order[own]);
    }
    a.outputs = {x, Tensor::of_indices(g.shape(), positions).transposed(axis, -1)};
    return differentiated(formula, a, argument);
  };
}

Output argsort(const Arguments& a) {
  return best(free_unless_stable(a), -1, a.flag("descending"), false, 0)[1];
}

}  // namespace

Tensor ranking(const Tensor& x, int axis, Index count, bool largest, const Tensor* claimed, bool in_order) {
  const Index length = x.extent(axis);
  if (count > length) reject("an axis of {} elements has no best {}", length, count);
  Shape shape = x.shape();
  shape[axis] = count;
  const Index inner = row_major_strides(shape)[axis];
  const Index size = element_count(shape);
  const Shape claims = claimed != nullptr && claimed->size() == size && !is_float(claimed->dtype())
                           ? integers_of(*claimed)
                           : Shape();
  const Tensor dense = x.contiguous();
  Shape result(table_size(size));
  memory::Vector<long double> line(table_size(length));
  Shape order(length);
  Shape claim(count);
  const auto ahead = [&](Index p, Index q) {
    return largest ? is_below(line[q], line[p]) : is_below(line[p], line[q]);
  };
  const auto stably_ahead = [&](Index p, Index q) { return ahead(p, q) || (!ahead(q, p) && p < q); };
  for (Index number = 0; number * count < size; ++number) {
    const Index first = number / inner * count * inner + number % inner;
    for (Index i = 0; i < length; ++i) {
      line[i] =
          read_element(x.dtype(), dense.data() + ((number / inner * length + i) * inner + number % inner) *
                                                     size_of(x.dtype()));
    }
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + count, order.end(), stably_ahead);
    bool valid = !claims.empty();
    for (Index i = 0; valid && i < count; ++i) {
      claim[i] = claims[first + i * inner];
      valid = claim[i] >= 0 && claim[i] < length;
    }
    if (valid) {
      Shape sorted = claim;
      std::sort(sorted.begin(), sorted.end(), stably_ahead);
      const Shape& compared = in_order ? claim : sorted;
      valid = std::adjacent_find(sorted.begin(), sorted.end()) == sorted.end() &&
              std::equal(compared.begin(), compared.end(), order.begin(),
                         [&](Index p, Index q) { return !ahead(p, q) && !ahead(q, p); });
    }
    for (Index i = 0; i < count; ++i) result[first + i * inner] = valid ? claim[i] : order[i];
  }
  return Tensor::of_indices(shape, result);
}

std::vector<Operator> ranking_operators() {
  const char* sorting = "Tensor input, dim=-1, descending=False, stable=False";
  return {
      extreme("max", true),
      extreme("min", false),
      position_of_extreme("argmax", true),
      position_of_extreme("argmin", false),
      Operator{"topk", "Tensor input, k, dim=-1, largest=True, sorted=True", topk, Yields::promoted}
          .with_gradient("input", in_claimed_order(topk))
          .reading_outputs()
          .with(Trait::sorts),
      Operator{"sort", sorting, sort, Yields::promoted}
          .with_gradient("input", in_claimed_order(sort))
          .reading_outputs()
          .with(Trait::sorts),
      Operator{"argsort", sorting, argsort, Yields::index}.with(Trait::sorts),
  };
}

}  // namespace opcheck
