#pragma once

#include "tensor/shape.hpp"

namespace opcheck {

/// A rectangular part of an array.
struct Box {
  int rank = 0;
  PerAxis start{};
  PerAxis extent{};

  static Box whole(const Shape& shape);

  [[nodiscard]] Index size() const;
  [[nodiscard]] bool contains(const Box& other) const;

  /// The one element at row-major position `flat` within this box.
  [[nodiscard]] Box element(Index flat) const;

  /// The part of an array of `shape` that broadcasting turns into this box.
  [[nodiscard]] Box projected(const Shape& shape) const;

  /// Strides of the box's own elements, laid out in row-major order.
  [[nodiscard]] PerAxis strides() const;

  /// Where the box starts in an array with these strides.
  [[nodiscard]] Index offset(const Index* array_strides) const;

  bool operator==(const Box&) const = default;
};

/// A box cut into pieces of about equal size, in row-major order.
class Partition {
 public:
  Partition(const Box& whole, const PerAxis& largest_piece);

  /// Pieces of at most `elements` that span the last axes as far as they can.
  Partition(const Box& whole, Index elements);

  [[nodiscard]] Index count() const { return count_; }
  [[nodiscard]] Box operator[](Index number) const;

 private:
  Box whole_;
  PerAxis piece_{};
  Index count_ = 1;
};

/// Extents of at most `elements` in all, taken from the last axis backwards. Extents that are already
/// set in `piece` stay, and count.
PerAxis fill_from_last_axis(const Box& whole, Index elements, PerAxis piece = {});

}  // namespace opcheck
