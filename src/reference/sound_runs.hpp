#pragma once

// Runs of a graph in fp64, with the roundings that sound kernels make. docs/graphs.md explains the budget
// that comes of them.

#include <cstdint>

#include "reference/stages.hpp"

namespace opcheck {

class SoundRuns {
 public:
  /// Computes the exact results. `stages` must outlive this.
  SoundRuns(const Stages& stages, const NativeArithmetic& fp64, const ErrorModel& model, ThreadPool& pool);

  /// Of a result, with every rounding at its worst. A comparison that goes the other way is not in its error.
  [[nodiscard]] const Piece& exact(std::size_t result) const { return exact_[stages_.stage_of(result)]; }

  /// As a framework runs the graph: each step's result is rounded to its dtype.
  [[nodiscard]] Stages::Pieces step_by_step(const Stages::Boxes& boxes) const;

  /// With a random error in the place of each rounding.
  Stages::Pieces random(std::uint64_t seed, const Stages::Boxes& boxes);

  /// The first result of a random run, several times as far from the exact one. What is decided by this, such
  /// as the largest of a row, shows in a few runs what a sound kernel may decide once in millions.
  Tensor exaggerated_result(std::uint64_t seed);

 private:
  [[nodiscard]] Setting with_errors() const { return {&fp64_, &fp64_, model_, true, std::nullopt}; }
  [[nodiscard]] Setting values_only() const { return {&fp64_, &fp64_, {}, false, std::nullopt}; }
  [[nodiscard]] Piece exaggerated(int stage, const Piece& perturbed, double furthest) const;

  const Stages& stages_;
  const NativeArithmetic& fp64_;
  ErrorModel model_;
  ThreadPool& pool_;
  Stages::Pieces exact_;           ///< Of the results, and of what stages that jump read
  Stages::Pieces product_errors_;  ///< What each product adds by itself. That is the same in every run
};

/// A number in [-1, 1) that looks random, and depends on nothing but these two.
inline double hashed_uniform(std::uint64_t seed, std::uint64_t key) {
  std::uint64_t bits = (key + seed * 0xd1b54a32d192ed03U) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 32U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 29U)) * 0x94d049bb133111ebU;
  return static_cast<double>(static_cast<std::int64_t>(bits)) * 0x1p-63;
}

}  // namespace opcheck
