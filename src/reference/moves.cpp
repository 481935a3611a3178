// The steps of expr.hpp that move elements.

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/errors.hpp"
#include "reference/expr.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck {
namespace {

using Kind = Node::Kind;

bool is_plain_source(const Expr& x) { return x.node()->tensor && x.node()->offsets.empty(); }

/// The same kind of source, over another view of its memory.
Expr viewed(const Expr& source, const Tensor& view) {
  Node node = *source.node();
  node.tensor = view;
  node.shape = view.shape();
  return Expr(std::move(node));
}

Node moving(Kind kind, const Expr& x, Shape shape) {
  if (rank_of(shape) > kMaxRank) decline("tensors of more than {} dimensions are not supported", kMaxRank);
  Node node;
  node.kind = kind;
  node.shape = std::move(shape);
  node.inputs = {x.node()};
  return node;
}

Segments one_each(const Shape& table) {
  Segments segments{Shape(table.size() + 1), table};
  Index taken = 0;
  for (std::size_t i = 0; i < table.size(); ++i) segments.starts[i + 1] = taken += table[i] >= 0 ? 1 : 0;
  if (taken < std::ssize(table))
    std::erase_if(segments.positions, [](Index position) { return position < 0; });
  return segments;
}

/// For each of `extent` positions, the lists that hold it. for_each(visit) calls visit(list, position) for
/// each of the `positions` that is not negative.
template <class ForEach>
Segments lists_by_position(const Shape& positions, Index extent, ForEach for_each) {
  Segments result{Shape(table_size(extent) + 2), {}};
  for (const Index position : positions) {
    if (position >= extent) reject("the index {} is outside an axis of {} elements", position, extent);
    if (position >= 0) ++result.starts[position + 2];
  }
  // Until a list is filled, the start of the next one is its first free place.
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  result.positions.resize(result.starts.back());
  result.starts.pop_back();
  for_each([&](Index list, Index position) { result.positions[result.starts[position + 1]++] = list; });
  return result;
}

}  // namespace

Expr reshape(const Expr& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (element_count(shape) != element_count(x.shape())) {
    reject("a tensor of shape {} cannot stand where one of shape {} is needed", to_string(x.shape()),
           to_string(shape));
  }
  if (x.node()->kind == Kind::reshape) return reshape(Expr(x.node()->inputs[0]), shape);
  if (is_plain_source(x) && x.node()->tensor->is_row_major())
    return viewed(x, x.node()->tensor->reshaped(shape));
  return Expr(moving(Kind::reshape, x, shape));
}

Expr permute(const Expr& x, const std::vector<int>& order) {
  if (std::is_sorted(order.begin(), order.end())) return x;
  if (is_plain_source(x)) return viewed(x, x.node()->tensor->permuted(order));
  Node node = moving(Kind::permute, x, {});
  for (const int axis : order) node.shape.push_back(x.shape().at(axis));
  node.axes = order;
  return Expr(std::move(node));
}

Expr transpose(const Expr& x) {
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.at(normalize_axis(-1, x.rank())), order.at(normalize_axis(-2, x.rank())));
  return permute(x, order);
}

Expr combine(const Expr& x, Index axis, Segments segments) {
  if (x.rank() == 0) return combine(reshape(x, {1}), axis, std::move(segments));
  Node node = moving(Kind::combine, x, x.shape());
  node.axes = {normalize_axis(axis, x.rank())};
  const Index extent = std::exchange(node.shape[node.axes[0]], segments.count());
  for (const Index position : segments.positions) {
    if (position < 0 || position >= extent)
      reject("the index {} is outside an axis of {} elements", position, extent);
  }
  for (Index i = 0; i < segments.count(); ++i)
    node.terms = std::max(node.terms, segments.starts[i + 1] - segments.starts[i]);
  node.segments = std::make_shared<Segments>(std::move(segments));
  return Expr(std::move(node));
}

Expr take(const Expr& x, Index axis, const Shape& table) { return combine(x, axis, one_each(table)); }

Expr take_flat(const Expr& x, const Shape& table, const Shape& shape) {
  return reshape(take(reshape(x, {element_count(x.shape())}), 0, table), shape);
}

Expr scatter_add(const Expr& x, Index axis, const Shape& table, Index extent) {
  return combine(x, axis, lists_by_position(table, extent, [&](const auto& visit) {
                   for (Index i = 0; i < std::ssize(table); ++i) {
                     if (table[i] >= 0) visit(i, table[i]);
                   }
                 }));
}

Segments inverse(const Segments& segments, Index extent) {
  return lists_by_position(segments.positions, extent, [&](const auto& visit) {
    for (Index list = 0; list < segments.count(); ++list) {
      for (Index i = segments.starts[list]; i < segments.starts[list + 1]; ++i)
        visit(list, segments.positions[i]);
    }
  });
}

}  // namespace opcheck
