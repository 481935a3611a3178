#pragma once

// Which elements of an output a sample holds. docs/sampling.md describes the choice.

#include <cstdint>

#include "reference/restriction.hpp"

namespace opcheck {

struct SampleChoice {
  std::vector<Slices> parts;
  Effort effort;  ///< Of all the parts
};

/// `formulas` are those of one output. Each of `pinned` is the index of an element that must be in the
/// sample. The call has so many `outputs`, whose seeds are consecutive.
SampleChoice choose_sample(const std::vector<Expr>& formulas, const std::vector<Shape>& pinned,
                           std::uint64_t seed, std::size_t outputs);

/// About `count` positions along an axis: its ends, the edges of tiles, and others from all over it, in runs
/// of `run` neighbours.
Shape sampled_positions(Index extent, Index count, Index run, std::uint64_t seed);

/// The same seed and key give the same number.
Index random_below(Index limit, std::uint64_t seed, Index key);

}  // namespace opcheck
