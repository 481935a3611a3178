// Elements that are read or written at the wrong places.

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "judge/diagnosis/inference/mistakes.hpp"

namespace opcheck::inference {
namespace {

using Kind = Node::Kind;

constexpr Advice kCheckIndices{"layout", "Check the kernel's indices and strides"};
constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

/// Moved elements have nothing to do with the right ones, so it is no chance if they fit most of the error.
constexpr double kMoveMayLeave = 0.15;

/// A way to misplace the elements of an array.
struct Move {
  std::string description;  ///< Ends the sentence "reads 'weight' ..."
  std::function<Expr(const Expr&)> apply;
  bool nan_is_unknown = false;
  Index work = 0;
};

using Moves = std::vector<Move>;

void add_table(Moves& moves, const Shape& shape, int axis, const std::string& how,
               const std::function<Index(Index)>& source) {
  constexpr Index kWorkForEachPosition = 10;
  moves.push_back({shape.size() == 1 ? how : fmt::format("{} along axis {}", how, axis),
                   [axis, source](const Expr& x) { return moved_along(x, axis, source); }, false,
                   kWorkForEachPosition * shape[axis]});
}

void add_shifts(Moves& moves, const Shape& shape, int axis) {
  const Index n = shape[axis];
  for (const Index by : {1, -1}) {
    const std::string how = fmt::format("from one position too {}", by > 0 ? "late" : "early");
    add_table(moves, shape, axis, how, [n, by](Index i) { return (i + by + n) % n; });
    if (n == 2) return;
    const auto zero_beyond = [n, by](Index i) { return i + by < n ? i + by : -1; };
    add_table(moves, shape, axis, how, zero_beyond);
    add_table(moves, shape, axis, how, zero_beyond);
    moves.back().nan_is_unknown = true;
    moves.back().apply = [axis, edge = by > 0 ? n - 1 : 0, shift = moves.back().apply](const Expr& x) {
      return where(equal(positions_along(x.shape(), axis), static_cast<double>(edge)), kUnknown, shift(x));
    };
  }
}

/// What goes wrong most often along one axis.
Moves common_moves(const Shape& shape) {
  Moves moves;
  for (int axis = rank_of(shape); axis-- > 0;) {
    const Index n = shape[axis];
    if (n == 1) continue;
    add_table(moves, shape, axis, "from the first position only", [](Index) { return 0; });
    add_shifts(moves, shape, axis);
    if (n == 2) continue;
    add_table(moves, shape, axis, "in reverse", [n](Index i) { return n - 1 - i; });
    if (n % 2 != 0) continue;
    add_table(moves, shape, axis, "with its halves swapped", [n](Index i) { return (i + n / 2) % n; });
    add_table(moves, shape, axis, "with each pair swapped", [](Index i) { return i ^ 1; });
    add_table(moves, shape, axis, "with its halves interleaved",
              [n](Index i) { return i % 2 * (n / 2) + i / 2; });
    if (n > 4)
      add_table(moves, shape, axis, "with the even positions first",
                [n](Index i) { return i % (n / 2) * 2 + i / (n / 2); });
  }
  return moves;
}

/// Offsets of blocks that are forgotten, and axes that are split the other way round.
Moves block_moves(const Shape& shape) {
  Moves moves;
  for (int axis = rank_of(shape); axis-- > 0;) {
    const Index n = shape[axis];
    if (n > 2) add_table(moves, shape, axis, "from the last position only", [n](Index) { return n - 1; });
    if (n > 2) add_table(moves, shape, axis, "with half the stride", [](Index i) { return i / 2; });
    for (const Index size : block_sizes(n)) {
      add_table(moves, shape, axis, fmt::format("from the first {} positions again and again", size),
                [size](Index i) { return i % size; });
      if (n % (2 * size) == 0 && 2 * size < n)
        add_table(moves, shape, axis, fmt::format("with neighbouring blocks of {} swapped", size),
                  [size](Index i) { return i / size % 2 == 0 ? i + size : i - size; });
      if (n % size != 0 || size == 2 || 2 * size == n) continue;
      add_table(moves, shape, axis, fmt::format("as [{0}, {1}] in place of [{1}, {0}]", size, n / size),
                [n, size](Index i) { return i % size * (n / size) + i / size; });
    }
  }
  return moves;
}

/// The memory is taken to have its axes in `order`, or has them so and is taken to be row-major.
void add_reordering(Moves& moves, const Shape& shape, const std::vector<int>& order, const std::string& how) {
  Shape stored;
  std::vector<int> back(order.size());
  for (int i = 0; i < std::ssize(order); ++i) {
    stored.push_back(shape[order[i]]);
    back[order[i]] = i;
  }
  moves.push_back({how, [stored, back](const Expr& x) { return permute(reshape(x, stored), back); }});
  if (stored != shape || back != order)
    moves.push_back({how, [order](const Expr& x) { return reshape(permute(x, order), x.shape()); }});
}

Moves axis_moves(const Shape& shape) {
  const int rank = rank_of(shape);
  std::vector<int> natural(rank);
  std::iota(natural.begin(), natural.end(), 0);
  Moves moves;
  for (int second = rank; second-- > 0;) {
    for (int first = second; first-- > 0;) {
      if (shape[first] == 1 || shape[second] == 1 || (second > first + 1 && shape[first] != shape[second]))
        continue;
      std::vector<int> order = natural;
      std::swap(order[first], order[second]);
      add_reordering(moves, shape, order,
                     first == rank - 2 ? "as if transposed"
                                       : fmt::format("as if its axes {} and {} were swapped", first, second));
    }
  }
  if (rank < 4) return moves;
  std::rotate(natural.begin() + 1, natural.begin() + 2, natural.end());
  add_reordering(moves, shape, natural, "as if its channels came last");
  for (const Index by : {1, -1}) {
    moves.push_back(
        {fmt::format("from one position too {} along every axis after the second", by > 0 ? "late" : "early"),
         [by](const Expr& x) {
           Expr shifted = x;
           for (int axis = 2; axis < x.rank(); ++axis) {
             const Index last = x.shape()[axis] - 1;
             shifted =
                 moved_along(shifted, axis, [&](Index i) { return std::clamp<Index>(i + by, 0, last); });
             shifted = where(equal(positions_along(x.shape(), axis), static_cast<double>(by > 0 ? last : 0)),
                             kUnknown, shifted);
           }
           return shifted;
         },
         true});
  }
  moves.push_back({"flipped along every axis after the second", [](const Expr& x) {
                     Expr flipped = x;
                     for (int axis = 2; axis < x.rank(); ++axis)
                       flipped = moved_along(flipped, axis, [&](Index i) { return x.shape()[axis] - 1 - i; });
                     return flipped;
                   }});
  return moves;
}

/// A row-major tensor whose rows are taken to start `stride` elements apart, within each matrix or
/// throughout.
Expr restrided(const Tensor& tensor, Index stride, bool marks_unknown) {
  const Index length = tensor.extent(-1);
  Shape starts(tensor.size() / length);
  std::vector<double> inside(starts.size());
  Shape columns(length);
  std::iota(columns.begin(), columns.end(), 0);
  for (Index row = 0; row < std::ssize(starts); ++row) {
    starts[row] = std::min(row * stride % tensor.size(), tensor.size() - length);
    inside[row] = starts[row] == row * stride ? 1 : 0;
  }
  const Shape rows{std::ssize(starts), 1};
  const Expr read = gathered(tensor, {std::move(starts), std::move(columns)});
  return reshape(
      marks_unknown ? where(constants(Tensor::of(DType::int8, rows, inside)), read, kUnknown) : read,
      tensor.shape());
}

Moves stride_moves(const Tensor& tensor) {
  Moves moves;
  if (tensor.rank() < 2) return moves;
  if (!tensor.is_row_major()) {
    std::vector<int> order(tensor.rank());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int axis) { return tensor.strides()[axis]; });
    moves.push_back(
        {fmt::format("as if it were row-major, although its strides are {}", to_string(tensor.strides())),
         [order](const Expr& x) { return reshape(permute(x, order), x.shape()); }});
    return moves;
  }
  const Index length = tensor.extent(-1);
  std::set<Index> strides{length + 1, length - 1, tensor.extent(-2), length / 2, 2 * length};
  for (const Index alignment : {4, 8, 16, 32, 64}) strides.insert(divide_up(length, alignment) * alignment);
  for (const Index stride : strides) {
    for (const bool marks_unknown : {false, true}) {
      if (stride == length || stride < 2 || length == tensor.size() || (marks_unknown && stride < length))
        continue;
      moves.push_back({fmt::format("with a stride of {} between its rows, not {}", stride, length),
                       [=](const Expr&) { return restrided(tensor, stride, marks_unknown); }, marks_unknown,
                       20 * (tensor.size() / length + length)});
    }
  }
  return moves;
}

void finish(Mistake& mistake, const Move& move) {
  mistake.may_leave = kMoveMayLeave;
  mistake.nan_is_unknown = move.nan_is_unknown;
  mistake.work += move.work;
}

void move_arguments(Mistakes& mistakes, const ArgumentGroup& group, const Moves& moves) {
  for (const Move& move : moves) {
    if (move.nan_is_unknown && !is_float(group[0]->tensor.dtype())) continue;
    finish(mistakes.add_to_arguments(kCheckIndices,
                                     fmt::format("reads {} {}", names_of(group), move.description), group,
                                     [apply = move.apply](const EditSite& at) { return apply(at.step); }),
           move);
  }
}

void move_result(Mistakes& mistakes, Moves (*moves_of)(const Shape&)) {
  const Output& expected = mistakes.formula.faulty().expected;
  const Shape& shape = expected.order.empty() ? expected.shape : expected.value.shape();
  for (const Move& move : moves_of(shape)) {
    finish(mistakes.add(kCheckIndices, "takes its results " + move.description, {mistakes.formula.root()},
                        [shape, apply = move.apply](const EditSite& at) {
                          return reshape(apply(reshape(at.step, shape)), at.step.shape());
                        }),
           move);
  }
}

/// Where each of `groups` values serves `size` neighbours, as key heads and scales do, the kernel goes round
/// them in turn.
void tiled_groups(Mistakes& mistakes) {
  std::map<std::pair<Index, Index>, std::vector<PlacedEdit>> sites;
  for (const Node* step : mistakes.formula.varying_steps()) {
    if (step->kind != Kind::broadcast && step->kind != Kind::contract) continue;
    const int number = step->kind == Kind::contract ? 1 : 0;
    const Shape& from = step->inputs[number]->shape;
    if (from.size() != step->shape.size()) continue;
    // A statistic belongs to the row that it was taken of.
    if (number == 0 && mistakes.formula.follows_a_sum(step) && from.back() == 1) continue;
    for (int axis = 1; axis < rank_of(from) - 2 * number; ++axis) {
      const Index groups = from[axis - 1];
      const Index size = step->shape[axis];
      if (from[axis] != 1 || size == 1 || groups == 1) continue;
      sites[{groups, size}].push_back(
          {step, [=](const EditSite& at) {
             const Expr x = at.input(number);
             Shape table(groups * size);
             for (Index i = 0; i < groups * size; ++i) table[i] = i % groups;
             Shape shape = x.shape();
             shape[axis] = size;
             const Expr tiled = reshape(take(x, axis - 1, table), shape);
             return number == 0 ? tiled : with_inputs(at.unedited(), {at.input(0), tiled});
           }});
    }
  }
  for (const auto& [counts, edits] : sites) {
    const std::string claim = fmt::format("gives position i of {} the head or group i % {}, not i / {}",
                                          counts.first * counts.second, counts.first, counts.second);
    mistakes.add(kCheckIndices, claim, {}, nullptr).edits = edits;
    for (std::size_t i = 0; edits.size() > 1 && i < edits.size(); ++i)
      mistakes.add(kCheckIndices, fmt::format("{}, for {}", claim, mistakes.name(edits[i].step)),
                   {edits[i].step}, edits[i].edit);
  }
}

/// The statistics of one shape, such as a norm's mean and variance, come from another row.
void moved_statistics(Mistakes& mistakes) {
  std::map<Shape, NodeList> groups;
  for (const Node* step : mistakes.formula.varying_steps()) {
    if (step->kind == Kind::reduce && step != mistakes.formula.root()) groups[step->shape].push_back(step);
  }
  for (const auto& [shape, group] : groups) {
    for (const Move& move : common_moves(shape)) {
      if (move.nan_is_unknown) continue;
      Mistake& mistake = mistakes.add(kCheckIndices, "reads its statistics " + move.description, {}, nullptr);
      for (const Node* step : group)
        mistake.edits.push_back({step, [apply = move.apply, due = mistakes.formula.expr(step)](
                                           const EditSite&) { return apply(due); }});
      finish(mistake, move);
    }
  }
}

/// A vector that should run along the columns runs along the rows, or the reverse.
void crossed_broadcasts(Mistakes& mistakes) {
  for (const Node* step : mistakes.formula.varying_steps()) {
    if (step->kind != Kind::broadcast || mistakes.formula.follows_a_sum(step)) continue;
    const Shape& from = step->inputs[0]->shape;
    const Index count = element_count(from);
    const auto own = std::ranges::find(from, count);
    for (int axis = 0; count > 1 && own != from.end() && axis < rank_of(step->shape); ++axis) {
      if (step->shape[axis] == 1 || rank_of(step->shape) - axis == from.end() - own) continue;
      mistakes.add(kCheckIndices, fmt::format("applies {} along the wrong axis", mistakes.name(step)), {step},
                   [axis, count](const EditSite& at) {
                     Shape line(at.step.rank(), 1);
                     line[axis] = at.step.shape()[axis];
                     Shape table(line[axis]);
                     for (Index i = 0; i < line[axis]; ++i) table[i] = i % count;
                     return take_flat(at.input(0), table, line);
                   });
    }
  }
}

/// The array of this shape whose elements a step only moves along the last axis and negates, or null.
const Node* rotated_from(const Graph& graph, const Node& step, const Shape& shape, int depth) {
  const bool moves = step.kind == Kind::combine && step.terms == 1 && step.axes[0] == rank_of(step.shape) - 1;
  if (depth == 0 || !(moves || is_pointwise(step))) return nullptr;
  const Node* common = nullptr;
  for (const auto& from : step.inputs) {
    if (!graph.varies(*from)) continue;
    const Node* source = rotated_from(graph, *from, shape, depth - 1);
    if (source == nullptr && moves && from->shape == shape) source = from.get();
    if (source == nullptr || (common != nullptr && source != common)) return nullptr;
    common = source;
  }
  return common;
}

void other_rotations(Mistakes& mistakes) {
  constexpr int kDepth = 6;
  std::map<const Node*, const Node*> sources;
  NodeList ends;
  for (const Node* step : mistakes.formula.varying_steps()) {
    const Node* source = rotated_from(mistakes.graph, *step, step->shape, kDepth);
    if (source == nullptr || step->shape.back() % 2 != 0) continue;
    sources[step] = source;
    if (std::ranges::none_of(mistakes.formula.users(step),
                             [&](const Node* user) { return sources.contains(user); }))
      ends.push_back(step);
  }
  if (ends.empty()) return;
  for (const bool interleaved : {true, false}) {
    for (const double direction : {1, -1}) {
      Mistake& mistake = mistakes.add(
          {"layout", "Check the layout of the rotation"},
          fmt::format("rotates {}{}",
                      interleaved ? "neighbouring pairs" : "each element with the one half a row away",
                      direction > 0 ? "" : ", in the other direction"),
          {}, nullptr);
      for (const Node* end : ends) {
        mistake.edits.push_back({end, [=, x = mistakes.formula.expr(sources.at(end))](const EditSite&) {
                                   const Index distance = interleaved ? 1 : x.shape().back() / 2;
                                   const Expr pair =
                                       floor(positions({x.shape().back()}) / static_cast<double>(distance));
                                   const Expr sign = direction * (2 * (pair - 2 * floor(pair / 2)) - 1);
                                   return sign * moved_along(x, x.rank() - 1, [&](Index i) {
                                            return i / distance % 2 == 0 ? i + distance : i - distance;
                                          });
                                 }});
      }
    }
  }
}

}  // namespace

void wrong_layouts(Mistakes& mistakes) {
  // Small arguments are the cheapest to try.
  std::vector<ArgumentGroup> groups = mistakes.single_arguments();
  std::ranges::stable_sort(groups, {}, [](const ArgumentGroup& group) { return group[0]->tensor.size(); });
  for (const auto moves_of : {axis_moves, common_moves}) {
    for (const ArgumentGroup& group : groups)
      move_arguments(mistakes, group, moves_of(group[0]->tensor.shape()));
    move_result(mistakes, moves_of);
  }
}

void wrong_shared_layouts(Mistakes& mistakes) {
  other_rotations(mistakes);
  tiled_groups(mistakes);
  crossed_broadcasts(mistakes);
  moved_statistics(mistakes);
  for (const ArgumentGroup& group : mistakes.single_arguments())
    move_arguments(mistakes, group, stride_moves(group[0]->tensor));
  for (const auto moves_of : {axis_moves, common_moves}) {
    for (const ArgumentGroup& group : mistakes.paired_arguments())
      move_arguments(mistakes, group, moves_of(group[0]->tensor.shape()));
  }
  move_result(mistakes, block_moves);
  for (const ArgumentGroup& group : mistakes.argument_groups())
    move_arguments(mistakes, group, block_moves(group[0]->tensor.shape()));
}

}  // namespace opcheck::inference
