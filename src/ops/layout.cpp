// Operators that rearrange one tensor.

#include <algorithm>
#include <numeric>

#include "base/errors.hpp"
#include "ops/families.hpp"
#include "ops/shapes.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck {
namespace {

using Rearrange = Expr (*)(const TypedExpr&, const Arguments&);

Operator layout_operator(std::string name, const char* signature, Rearrange rearrange) {
  const auto formula = [rearrange](const Arguments& a) { return exactly(rearrange(a.expr("input"), a)); };
  return Operator{std::move(name), signature, formula, Yields::promoted}.with_gradient("input");
}

Expr copy(const TypedExpr& x, const Arguments&) { return x; }

Expr swap_axes(const TypedExpr& x, const Arguments& a) {
  return x.transposed(a.integer("dim0"), a.integer("dim1"));
}

Expr permute_axes(const TypedExpr& x, const Arguments& a) {
  std::vector<int> order;
  for (const Index axis : a.integers("dims")) order.push_back(normalize_axis(axis, x.rank()));
  std::vector<int> all(x.rank());
  std::iota(all.begin(), all.end(), 0);
  if (!std::is_permutation(order.begin(), order.end(), all.begin(), all.end()))
    reject("{} is no order of {} axes", a.text("dims"), x.rank());
  return x.permuted(order);
}

Expr reshape_to(const TypedExpr& x, const Arguments& a) {
  Shape shape = a.has("other") ? a.expr("other").shape() : a.integers("shape");
  if (const auto open = std::find(shape.begin(), shape.end(), -1); open != shape.end()) {
    *open = 1;
    *open = x.size() / std::max<Index>(element_count(shape), 1);
  }
  return x.reshaped(shape);
}

Expr flatten(const TypedExpr& x, const Arguments& a) {
  if (x.rank() == 0) return x.reshaped({1});
  Shape shape = x.shape();
  const auto first = shape.begin() + normalize_axis(a.integer("start_dim"), x.rank());
  const auto last = shape.begin() + normalize_axis(a.integer("end_dim"), x.rank());
  if (first > last) reject("'start_dim' comes after 'end_dim'");
  *first = element_count(std::span(first, last + 1));
  shape.erase(first + 1, last + 1);
  return x.reshaped(shape);
}

Expr squeeze(const TypedExpr& x, const Arguments& a) {
  Shape axes = reduced_axes(a, x.rank());
  std::erase_if(axes, [&](Index axis) { return x.shape()[axis] != 1; });
  return x.reshaped(reduced_shape(a, x.shape(), axes));
}

Expr unsqueeze(const TypedExpr& x, const Arguments& a) { return x.unsqueezed(a.integer("dim")); }

Expr expand(const TypedExpr& x, const Arguments& a) {
  Shape shape = a.has("other") ? a.expr("other").shape() : a.integers("shape");
  for (int axis = -1; axis >= -std::min(x.rank(), rank_of(shape)); --axis) {
    if (shape.end()[axis] == -1) shape.end()[axis] = x.extent(axis);
  }
  return broadcast(x, x.expanded(shape).shape());
}

Expr narrow(const TypedExpr& x, const Arguments& a) {
  const Index start = a.integer("start");
  return x.sliced(a.integer("dim"), start < 0 ? start + x.extent(a.integer("dim")) : start,
                  a.integer("length"));
}

/// Along `axis`, element i of `count` is x[source(i)], or 0 where that is negative.
template <class Source>
Expr mapped(const Expr& x, Index axis, Index count, Source source) {
  Shape table(table_size(count));
  for (Index i = 0; i < count; ++i) table[i] = source(i);
  return take(x, axis, table);
}

Index modulo(Index a, Index period) { return period == 0 ? 0 : (a % period + period) % period; }

Expr repeat(const TypedExpr& x, const Arguments& a) {
  Shape counts = a.integers("repeats", rank_of(a.integers("repeats")), 0);
  Shape shape = x.shape();
  shape.insert(shape.begin(), std::max(rank_of(counts) - x.rank(), 0), 1);
  counts.insert(counts.begin(), shape.size() - counts.size(), 1);
  Expr y = x.reshaped(shape);
  for (int axis = 0; axis < rank_of(shape); ++axis) {
    if (counts[axis] != 1)
      y = mapped(y, axis, table_size(1.0L * shape[axis] * counts[axis]),
                 [&](Index i) { return i % shape[axis]; });
  }
  return y;
}

Expr repeat_interleave(const TypedExpr& given, const Arguments& a) {
  const TypedExpr x = a.has("dim") ? given : given.reshaped({given.size()});
  const Index axis = a.has("dim") ? a.integer("dim") : 0;
  const Shape counts = integers_of(a.tensor("repeats").expanded({x.extent(axis)}));
  Shape table;
  for (Index i = 0; i < std::ssize(counts); ++i) {
    if (counts[i] < 0 || counts[i] > 1 << 30) reject("an element cannot be repeated {} times", counts[i]);
    table_size(std::ssize(table) + counts[i]);
    table.insert(table.end(), counts[i], i);
  }
  return take(x, axis, table);
}

Expr flip(const TypedExpr& x, const Arguments& a) {
  TypedExpr y = x;
  for (const Index axis : a.integers("dims")) y = y.sliced(axis, x.extent(axis) - 1, x.extent(axis), -1);
  return y;
}

Expr roll(const TypedExpr& x, const Arguments& a) {
  const Shape shifts = a.integers("shifts");
  Shape axes = a.integers("dims");
  Expr y = axes.empty() ? x.reshaped({x.size()}) : x;
  if (axes.empty()) axes = {0};
  if (axes.size() != shifts.size()) reject("'shifts' and 'dims' differ in length");
  if (rank_of(axes) > 4 * kMaxRank) reject("'dims' names {} axes", axes.size());
  for (std::size_t i = 0; i < axes.size() && y.rank() > 0; ++i) {
    const Index length = y.shape()[normalize_axis(axes[i], y.rank())];
    y = mapped(y, axes[i], length, [&](Index at) { return modulo(at - modulo(shifts[i], length), length); });
  }
  return reshape(y, x.shape());
}

Expr pad(const TypedExpr& x, const Arguments& a) {
  const Shape amounts = a.integers("pad", rank_of(a.integers("pad")), -(Index{1} << 30));
  const std::string mode = a.text("mode");
  if (amounts.size() % 2 != 0 || rank_of(amounts) > 2 * x.rank())
    reject("{} does not pad the shape {}", a.text("pad"), to_string(x.shape()));
  Expr y = x;
  Expr inside = broadcast(1, x.shape());
  for (Index i = 0; 2 * i < std::ssize(amounts); ++i) {
    const Index length = x.extent(-1 - i);
    const auto source = [&](Index at) {
      at -= amounts[2 * i];
      if (mode == "replicate") return std::min(std::max<Index>(at, 0), length - 1);
      if (mode == "circular") return modulo(at, length);
      if (mode == "reflect") return length - 1 - std::abs(length - 1 - std::abs(at));
      if (mode != "constant") reject("'mode' must be constant, reflect, replicate or circular, not {}", mode);
      return at < length ? at : -1;
    };
    for (Expr* part : {&y, &inside})
      *part = mapped(*part, -1 - i, length + amounts[2 * i] + amounts[2 * i + 1], source);
  }
  return a.has("value") ? where(inside, y, a.expr("value")) : y;
}

}  // namespace

std::vector<Operator> layout_operators() {
  const char* to_shape = "Tensor input, shape=None, Tensor other=None";
  return {
      layout_operator("clone", "Tensor input", copy).with(Trait::copies),
      layout_operator("transpose", "Tensor input, dim0=0, dim1=-1", swap_axes),
      layout_operator("permute", "Tensor input, dims", permute_axes),
      layout_operator("reshape", to_shape, reshape_to),
      layout_operator("flatten", "Tensor input, start_dim=0, end_dim=-1", flatten),
      layout_operator("squeeze", "Tensor input, dim=None", squeeze),
      layout_operator("unsqueeze", "Tensor input, dim", unsqueeze),
      layout_operator("expand", to_shape, expand),
      layout_operator("narrow", "Tensor input, dim, start, length", narrow),
      layout_operator("repeat", "Tensor input, repeats", repeat),
      layout_operator("repeat_interleave", "Tensor input, Operand repeats, dim=None", repeat_interleave),
      layout_operator("flip", "Tensor input, dims", flip),
      layout_operator("roll", "Tensor input, shifts, dims=None", roll),
      layout_operator("pad", "Tensor input, pad, mode=constant, value=None", pad),
  };
}

}  // namespace opcheck
