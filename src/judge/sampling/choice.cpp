#include "judge/sampling/choice.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "judge/sampling/rare_places.hpp"
#include "reference/sound_runs.hpp"

namespace opcheck {
namespace {

// A sample grows until it reaches one of these.
constexpr double kMostBytes = 1 << 20;
constexpr double kMostSteps = 1 << 19;
constexpr double kMostElements = 1 << 14;
constexpr Index kLongestStrip = 1 << 15;

// Whatever that costs, it has this many positions along each of its two longest axes, and along any other.
constexpr Index kLeastOnLongAxes = 8;
constexpr Index kLeastOnAnAxis = 3;

class Chooser {
 public:
  Chooser(const std::vector<Expr>& formulas, const std::vector<Shape>& pinned, std::uint64_t seed)
      : formulas_(formulas), shape_(formulas[0].shape()), pinned_(pinned), seed_(seed), axes_(shape_.size()) {
    std::iota(axes_.begin(), axes_.end(), 0);
    std::ranges::stable_sort(axes_, std::greater(), [&](int axis) { return shape_[axis]; });
  }

  [[nodiscard]] SampleChoice choose(std::size_t outputs) const {
    Shape least = shape_;
    for (std::size_t i = 0; i < axes_.size(); ++i)
      least[axes_[i]] = std::min(shape_[axes_[i]], i < 2 ? kLeastOnLongAxes : kLeastOnAnAxis);
    const Trial smallest = tried(least);
    if (smallest.effort.bytes > 2 * kMostBytes) return one_matrix_at_a_time(smallest, outputs);
    const Trial block = grown(smallest);
    SampleChoice choice{{block.slices}, block.effort};
    // A fault in one row or channel shows in a thin strip along the whole of that axis.
    for (std::size_t i = 0; i < axes_.size() && axes_.size() > 1; ++i) {
      if (block.slices[axes_[i]]) add_strip(axes_[i], choice);
    }
    return choice;
  }

 private:
  struct Trial {
    Shape counts;
    Slices slices;
    Effort effort;
  };

  [[nodiscard]] Effort effort_of(const Slices& slices) const {
    return Restriction(formulas_, slices).effort();
  }

  [[nodiscard]] Positions along(int axis, Index count) const {
    constexpr Index kRuns = 32;
    if (count >= shape_[axis]) return nullptr;
    const Index run = axis + 1 == rank_of(shape_) ? std::clamp<Index>(count / kRuns, 1, 64) : 1;
    Shape positions = sampled_positions(shape_[axis], count, run, seed_ + axis);
    for (const Shape& index : pinned_) positions.push_back(index[axis]);
    return positions_of(std::move(positions), shape_[axis]);
  }

  [[nodiscard]] Trial tried(const Shape& counts) const {
    Slices slices;
    for (int axis = 0; axis < rank_of(shape_); ++axis) slices.push_back(along(axis, counts[axis]));
    return {counts, slices, effort_of(slices)};
  }

  /// Doubles the count along each axis in turn. The last one is whole if that is cheap.
  [[nodiscard]] Trial grown(Trial best) const {
    // More columns of a row that is computed anyway cost next to nothing.
    constexpr double kNearlyFree = 1.3;
    const double most_bytes = std::max(kMostBytes, kNearlyFree * best.effort.bytes);
    const double most_steps = std::max(kMostSteps, kNearlyFree * best.effort.steps);
    const auto grows_to = [&](int axis, Index count) {
      Trial larger = best;
      larger.counts[axis] = std::min(count, shape_[axis]);
      if (larger.counts == best.counts || static_cast<double>(element_count(larger.counts)) > kMostElements)
        return false;
      larger.slices[axis] = along(axis, count);
      larger.effort = effort_of(larger.slices);
      if (larger.effort.bytes > most_bytes || larger.effort.steps > most_steps) return false;
      best = std::move(larger);
      return true;
    };
    if (!shape_.empty()) grows_to(rank_of(shape_) - 1, shape_.back());
    std::vector<int> open = axes_;
    const Index factor = shape_.size() == 1 ? 8 : 2;
    while (!open.empty())
      std::erase_if(open, [&](int axis) { return !grows_to(axis, factor * best.counts[axis]); });
    return best;
  }

  void add_strip(int whole_axis, SampleChoice& choice) const {
    if (shape_[whole_axis] > kLongestStrip) return;
    Slices strip(shape_.size());
    // One element may be right by chance, as a zero is whatever its factor.
    Index spare = std::clamp<Index>(static_cast<Index>(kMostElements) / 4 / shape_[whole_axis], 1, 8);
    for (int axis = rank_of(shape_) - 1; axis >= 0; --axis) {
      if (axis == whole_axis) continue;
      Shape positions(std::min(spare, shape_[axis]));
      spare /= std::ssize(positions);
      std::iota(positions.begin(), positions.end(),
                random_below(shape_[axis] - std::ssize(positions) + 1, ~seed_ + whole_axis, axis));
      strip[axis] = positions_of(std::move(positions), shape_[axis]);
    }
    const Effort effort = effort_of(strip);
    if (effort.bytes <= kMostBytes && effort.steps <= kMostSteps) add(std::move(strip), effort, choice);
  }

  /// Where each matrix of a batch needs much data, as a head of attention does: the first, the last, one
  /// between them and the pinned ones, and not every combination of their positions. Three outputs, such as
  /// the gradients of attention, take one of those three matrices each.
  [[nodiscard]] SampleChoice one_matrix_at_a_time(const Trial& smallest, std::size_t outputs) const {
    const int batch = std::max(rank_of(shape_) - 2, 0);
    std::vector<Shape> matrices(3, Shape(batch));
    for (int axis = 0; axis < batch; ++axis) {
      matrices[1][axis] = shape_[axis] - 1;
      matrices[2][axis] = sampled_positions(shape_[axis], kLeastOnAnAxis, 1, seed_ + axis).back();
    }
    if (outputs >= matrices.size()) matrices = {matrices[seed_ % matrices.size()]};
    for (const Shape& index : pinned_) matrices.emplace_back(index.begin(), index.begin() + batch);
    std::ranges::sort(matrices);
    matrices.erase(std::unique(matrices.begin(), matrices.end()), matrices.end());
    SampleChoice choice;
    for (const Shape& matrix : matrices) {
      Trial one = smallest;
      for (int axis = 0; axis < batch; ++axis) {
        one.slices[axis] = positions_of({matrix[axis]}, shape_[axis]);
        one.counts[axis] = 1;
      }
      one.effort = effort_of(one.slices);
      add(std::move(one.slices), one.effort, choice);
    }
    if (choice.effort.bytes < smallest.effort.bytes) return choice;
    const Trial block = grown(smallest);
    return {{block.slices}, block.effort};
  }

  static void add(Slices part, const Effort& effort, SampleChoice& choice) {
    choice.parts.push_back(std::move(part));
    choice.effort.bytes += effort.bytes;
    choice.effort.steps += effort.steps;
  }

  const std::vector<Expr>& formulas_;
  Shape shape_;
  const std::vector<Shape>& pinned_;
  std::uint64_t seed_;
  std::vector<int> axes_;  ///< The longest first
};

}  // namespace

Index random_below(Index limit, std::uint64_t seed, Index key) {
  const double share = (hashed_uniform(seed, key) + 1) / 2;
  return std::min(static_cast<Index>(share * static_cast<double>(limit)), limit - 1);
}

Shape sampled_positions(Index extent, Index count, Index run, std::uint64_t seed) {
  Shape positions{0, extent - 1};
  if (extent <= 2) return positions;
  // Tiles are powers of two wide, so the largest one that fits is an edge of every tiling.
  const auto add_edge = [&](Index edge) {
    if (edge > 0 && edge < extent) positions.insert(positions.end(), {edge - 1, edge});
  };
  if (count >= kLeastOnLongAxes)
    add_edge(static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(extent - 1))));
  for (Index tile = 128; tile >= 32 && count >= 8 * std::ssize(positions); tile /= 2) {
    add_edge(tile);
    add_edge((extent - 1) / tile * tile);
  }
  // The rest are one run from each of equal stretches, so that no long stretch is left out.
  const Index inner = extent - 2;
  const Index runs = std::clamp<Index>((count - std::ssize(positions)) / run, 1, inner);
  for (Index i = 0; i < runs; ++i) {
    const Index begin = 1 + i * inner / runs;
    const Index end = 1 + (i + 1) * inner / runs;
    const Index length = std::min(run, end - begin);
    const Index first = begin + random_below(end - begin - length + 1, seed, i);
    for (Index position = first; position < first + length; ++position) positions.push_back(position);
  }
  return positions;
}

SampleChoice choose_sample(const std::vector<Expr>& formulas, const std::vector<Shape>& pinned,
                           std::uint64_t seed, std::size_t outputs) {
  std::vector<Shape> places = rare_places(formulas[0], seed);
  places.insert(places.end(), pinned.begin(), pinned.end());
  return Chooser(formulas, places, seed).choose(outputs);
}

}  // namespace opcheck
