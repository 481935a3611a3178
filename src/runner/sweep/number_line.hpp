#pragma once

#include <string_view>
#include <vector>

#include "tensor/tensor.hpp"

namespace opcheck::exhaustive {

enum class InputKind : unsigned char { nan, infinity, normal, subnormal, zero, mixed };

std::string_view to_string(InputKind kind);

/// Places on a NumberLine, both ends included.
struct Span {
  Index first = 0;
  Index last = -1;

  [[nodiscard]] Index size() const { return last - first + 1; }
};

/// Every bit pattern of a float of at most 32 bits, in order of value. A pattern's place counts from the NaNs
/// that have the sign bit, through -∞, -0, +0 and +∞, to the other NaNs.
class NumberLine {
 public:
  explicit NumberLine(DType dtype);

  [[nodiscard]] Span whole() const { return {0, 2 * half_ - 1}; }

  /// The number of values from one power of two to the next.
  [[nodiscard]] Index binade() const { return Index{1} << format_of(dtype_).fraction_bits; }

  [[nodiscard]] double value(Index place) const;
  [[nodiscard]] InputKind kind(Span span) const;

  /// The last place with the sign and the kind of this one.
  [[nodiscard]] Index end_of_kind(Index place) const { return segment(place).last; }

  /// The values from the one nearest to `low` to the one nearest to `high`. Zero stands for both zeros.
  [[nodiscard]] Span between(double low, double high) const;

  /// These repeat the last value up to a whole number of vectors, so that none is left to a scalar loop.
  [[nodiscard]] Tensor padded(Span span) const;
  [[nodiscard]] Tensor padded(const std::vector<Index>& places) const;

 private:
  struct Segment {
    Index last;
    InputKind kind;
  };

  [[nodiscard]] Index bits(Index place) const {
    return place < half_ ? 2 * half_ - 1 - place : place - half_;
  }
  [[nodiscard]] const Segment& segment(Index place) const;

  template <class PlaceOf>
  Tensor filled(Index count, PlaceOf place_of) const;

  DType dtype_;
  Index half_;  ///< The place of +0, and the sign bit
  std::vector<Segment> segments_;
};

}  // namespace opcheck::exhaustive
