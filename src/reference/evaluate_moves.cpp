// Reshapes, permutations, and sums of listed elements.

#include <algorithm>
#include <cstring>

#include "reference/evaluator.hpp"

namespace opcheck {
namespace {

/// The largest box of an array that starts at row-major position `first` and holds the next elements, at
/// most `count` of them.
Box box_of_run(const Shape& shape, Index first, Index count) {
  Box box = Box::whole(shape).element(first);
  for (int axis = box.rank - 1; axis >= 0; --axis) {
    box.extent[axis] = std::min(count, shape[axis] - box.start[axis]);
    if (box.extent[axis] < shape[axis]) break;
    count /= shape[axis];
  }
  return box;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

Tile Evaluator::reshape(const Step& step, const Box& box) {
  const Shape& from = step.node->inputs[0]->shape;
  const Shape& shape = step.node->shape;
  if (without_ones(from) == without_ones(shape)) {
    Box same = Box::whole(from);
    for (int axis = 0, own = 0; axis < same.rank; ++axis) {
      if (from[axis] == 1) continue;
      while (shape[own] == 1) ++own;
      same.start[axis] = box.start[own];
      same.extent[axis] = box.extent[own++];
    }
    return evaluate(step.inputs[0], same);
  }
  const Shape strides = row_major_strides(shape);
  const Index origin = box.offset(strides.data());
  const Box line = Box::whole({box.size()});
  Tile result;
  for_each_run(box.rank, box.extent.data(), strides.data(),
               [&](Index source, Index target, Index length, Index stride) {
                 for (Index done = 0; done < length;) {
                   const Box piece =
                       box_of_run(from, origin + source + done * stride, stride == 1 ? length - done : 1);
                   const Tile tile = evaluate(step.inputs[0], piece);
                   const Box place{1, {target + done}, {piece.size()}};
                   copy_into(result.value, line, tile.value, place);
                   copy_into(result.error, line, tile.error, place);
                   done += piece.size();
                 }
               });
  return result;
}

Tile Evaluator::permute(const Step& step, const Box& box) {
  const std::vector<int>& order = step.node->axes;
  Box from = box;
  for (int axis = 0; axis < box.rank; ++axis) {
    from.start[order[axis]] = box.start[axis];
    from.extent[order[axis]] = box.extent[axis];
  }
  const PerAxis own = from.strides();
  PerAxis strides{};
  for (int axis = 0; axis < box.rank; ++axis) strides[axis] = own[order[axis]];
  return rearranged(evaluate(step.inputs[0], from), 0, box, strides);
}

Tile Evaluator::combine(const Step& step, const Box& box) {
  constexpr Index kWastedAtMost = 16;
  const Node& node = *step.node;
  const int axis = node.axes[0];
  const Index count = box.size();
  const Index lists = box.extent[axis];
  const Index inner = box.strides()[axis];
  const Index outer = count / lists / inner;
  const Index* starts = node.segments->starts.data() + box.start[axis];
  const Index* positions = node.segments->positions.data();
  if (starts[0] == starts[lists]) return {zeros(count), nullptr};

  // Terms that lie close together are computed in one box, and others one by one.
  const auto [lowest, highest] = std::minmax_element(positions + starts[0], positions + starts[lists]);
  Box from = box;
  from.start[axis] = *lowest;
  from.extent[axis] = *highest - *lowest + 1;
  const bool together = from.extent[axis] <= kWastedAtMost * (starts[lists] - starts[0]);
  Tile terms = together ? evaluate(step.inputs[0], from) : Tile();

  Tile total;
  Buffer magnitude;
  const auto add = [&](Buffer& sum, const Buffer& more) {
    if (sum && more) arithmetic_.binary(node.binary, sum.get(), sum.get(), more.get(), count);
    if (!sum) sum = more;
  };
  for (Index turn = 0;; ++turn) {
    Tile layer;  // The next term of each list
    for (Index list = 0; list < lists; ++list) {
      if (starts[list] + turn >= starts[list + 1]) continue;
      const Index position = positions[starts[list] + turn];
      if (!together) {
        from.start[axis] = position;
        from.extent[axis] = 1;
        terms = evaluate(step.inputs[0], from);
      }
      for (const auto part : {&Tile::value, &Tile::error}) {
        if (!(terms.*part)) continue;
        if (!(layer.*part)) layer.*part = zeros(count);
        for (Index i = 0; i < outer; ++i) {
          std::memcpy(
              (layer.*part).get() + (i * lists + list) * inner * width_,
              (terms.*part).get() + (i * from.extent[axis] + position - from.start[axis]) * inner * width_,
              inner * width_);
        }
      }
    }
    if (!layer.value) break;
    if (rounds() && node.terms > 1) add(magnitude, magnitudes(layer.value, box));
    add(total.value, layer.value);
    add(total.error, layer.error);
  }
  // Nothing follows these sums term by term, so all the magnitudes stand for the largest partial sum.
  return {total.value, quick_sum_error(node, magnitude ? magnitudes(magnitude, box) : nullptr, magnitude,
                                       total.error, count)};
}

}  // namespace opcheck
