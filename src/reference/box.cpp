#include "reference/box.hpp"

#include <algorithm>

namespace opcheck {

Box Box::whole(const Shape& shape) {
  Box box;
  box.rank = rank_of(shape);
  std::copy(shape.begin(), shape.end(), box.extent.begin());
  return box;
}

Index Box::size() const {
  Index count = 1;
  for (int axis = 0; axis < rank; ++axis) count *= extent[axis];
  return count;
}

bool Box::contains(const Box& other) const {
  for (int axis = 0; axis < rank; ++axis) {
    const Index from = other.start[axis] - start[axis];
    if (from < 0 || from + other.extent[axis] > extent[axis]) return false;
  }
  return true;
}

Box Box::element(Index flat) const {
  Box box = *this;
  for (int axis = rank - 1; axis >= 0; --axis) {
    box.start[axis] += flat % extent[axis];
    box.extent[axis] = 1;
    flat /= extent[axis];
  }
  return box;
}

Box Box::projected(const Shape& shape) const {
  Box box = whole(shape);
  for (int axis = 0; axis < box.rank; ++axis) {
    if (shape[axis] == 1) continue;
    box.start[axis] = start[rank - box.rank + axis];
    box.extent[axis] = extent[rank - box.rank + axis];
  }
  return box;
}

PerAxis Box::strides() const {
  PerAxis result{};
  Index stride = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    result[axis] = stride;
    stride *= extent[axis];
  }
  return result;
}

Index Box::offset(const Index* array_strides) const {
  Index total = 0;
  for (int axis = 0; axis < rank; ++axis) total += start[axis] * array_strides[axis];
  return total;
}

Partition::Partition(const Box& whole, const PerAxis& largest_piece) : whole_(whole) {
  for (int axis = 0; axis < whole.rank; ++axis) {
    const Index extent = std::max<Index>(whole.extent[axis], 1);
    piece_[axis] = divide_up(extent, divide_up(extent, std::max<Index>(largest_piece[axis], 1)));
    count_ *= divide_up(whole.extent[axis], piece_[axis]);
  }
}

Partition::Partition(const Box& whole, Index elements)
    : Partition(whole, fill_from_last_axis(whole, elements)) {}

Box Partition::operator[](Index number) const {
  Box box = whole_;
  for (int axis = box.rank - 1; axis >= 0; --axis) {
    const Index pieces = divide_up(whole_.extent[axis], piece_[axis]);
    const Index from = number % pieces * piece_[axis];
    box.start[axis] += from;
    box.extent[axis] = std::min(piece_[axis], whole_.extent[axis] - from);
    number /= pieces;
  }
  return box;
}

PerAxis fill_from_last_axis(const Box& whole, Index elements, PerAxis piece) {
  for (int axis = 0; axis < whole.rank; ++axis) elements /= std::max<Index>(piece[axis], 1);
  for (int axis = whole.rank - 1; axis >= 0; --axis) {
    if (piece[axis] != 0) continue;
    piece[axis] = std::max<Index>(std::min(elements, whole.extent[axis]), 1);
    elements /= piece[axis];
  }
  return piece;
}

}  // namespace opcheck
