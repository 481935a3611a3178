#pragma once

// A graph of many operators is too deep to compute tile by tile: one tile of its result needs whole rows of
// an earlier product, each of which needs whole matrices. So it is cut into stages, which are computed one
// after another, each once.

#include <optional>
#include <vector>

#include "reference/evaluator.hpp"

namespace opcheck {

/// Formulas, cut at each sum, before each step that moves elements, and wherever two stages share a value.
/// Each stage comes after those that it reads.
class Stages {
 public:
  /// For each stage, the part of it that is to be computed.
  using Boxes = std::vector<std::optional<Box>>;
  using Pieces = std::vector<Piece>;

  explicit Stages(const std::vector<Expr>& results);

  [[nodiscard]] int count() const { return static_cast<int>(stages_.size()); }
  [[nodiscard]] int stage_of(std::size_t result) const { return results_.at(result); }
  [[nodiscard]] const Node& last_step(int stage) const { return *stages_[stage].program.steps().back().node; }

  /// The stages that this one reads.
  [[nodiscard]] const std::vector<int>& inputs(int stage) const { return stages_[stage].inputs; }

  /// Whether it is just a comparison or a rounding, whose result jumps where its argument crosses an edge.
  [[nodiscard]] bool jumps(int stage) const;

  /// What it takes to compute all the results. `with_errors`: also what only their errors depend on.
  [[nodiscard]] Boxes needed(bool with_errors) const;

  /// The same for a part of one result.
  [[nodiscard]] Boxes needed(std::size_t result, const Box& box, bool with_errors) const;

  /// The same for the parts in `wanted`.
  [[nodiscard]] Boxes needed(Boxes wanted, bool with_errors) const;

  /// About one unit for each elementwise step or multiply-add.
  [[nodiscard]] double work(int stage, const Box& box) const;

  /// About how long these take in hardware arithmetic, in units of one elementwise step.
  [[nodiscard]] double time(const Boxes& boxes) const;

  /// One stage, from the pieces of those that it reads.
  [[nodiscard]] Tile compute(int stage, const Box& box, Setting setting, const Pieces& pieces,
                             ThreadPool& pool) const;

  using Compute = std::function<Tile(int stage, const Box&, const Pieces&)>;

  /// Computes the boxes in turn. Only the pieces of the results are left at the end.
  [[nodiscard]] Pieces run(const Boxes& boxes, const Compute& compute_stage) const;
  [[nodiscard]] Pieces run(const Boxes& boxes, const Setting& setting, ThreadPool& pool) const;

 private:
  struct Stage {
    Program program;
    Tiling tiling;
    std::vector<int> inputs;
  };

  std::vector<Stage> stages_;
  std::vector<int> results_;
};

/// The part of a piece that lies in `box`, for numbers of `width` bytes.
Tile part_of(const Piece& piece, const Box& box, Index width);

/// The values of a formula of any depth in fp64, computed on the calling thread.
Tensor values_in_fp64(const Expr& formula);

/// Holds a buffer of doubles.
Tensor tensor_of(const Buffer& doubles, const Shape& shape);

inline const double* as_doubles(const Buffer& buffer) {
  return reinterpret_cast<const double*>(buffer.get());
}
inline double* as_writable_doubles(const Buffer& buffer) { return reinterpret_cast<double*>(buffer.get()); }

}  // namespace opcheck
