#pragma once

// The sizes against which an error counts as small or large.

#include <functional>
#include <vector>

#include "judge/tally.hpp"

namespace opcheck {

/// The RMS of these values, without zeros, masks, non-finite values and far outliers.
double typical_magnitude(std::vector<double> values);

/// The same for the exact values of a sample.
double typical_magnitude(const std::vector<SampledElement>& sample);

/// The typical magnitude of each row of a tile, worked out when it is first asked for. Rows that are too
/// short to have one are taken together.
class RowMagnitudes {
 public:
  RowMagnitudes(const Box& tile, std::function<double(Index)> exact);

  /// For the element at this place in the tile.
  double around(Index place);

 private:
  [[nodiscard]] double of_range(Index first, Index end, Index place) const;

  std::function<double(Index)> exact_;
  Index size_;
  Index width_;
  Index known_row_ = -1;
  double known_ = 0;
};

/// Whether a material share of the sample has lost its value altogether: zeroed, negated or replaced. Beside
/// far larger values in the same row, each such error may still look small.
bool loses_many_values(const std::vector<SampledElement>& sample, DType dtype, bool has_short_rows);

/// Fewer values than this in a row give no typical magnitude.
constexpr Index kShortestRow = 8;

}  // namespace opcheck
