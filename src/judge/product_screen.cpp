// The fp32 screen of an fp32 matrix product. It can only clear a whole block: fp64 takes over at the first
// sign of a fault. Its own error is as large as a kernel's, so the errors that are reported come from fp64.

#include <array>
#include <cmath>

#include "judge/block_check.hpp"

namespace opcheck {
namespace {

/// Smaller blocks gain less than their patches cost.
constexpr Index kSmallestScreenedBlock = Index{1} << 15;

/// One doubtful element costs as much as this many do in fp64.
constexpr Index kCostOfDoubt = 512;

/// Below this mean square, the squares of fp32 errors underflow.
constexpr double kSmallestMeanSquare = 1e-20;

/// With a budget above this share of the values, only fp64 can say whether they are proved.
constexpr double kWidestScreenedBudget = 0x1p-9;

/// Three patches along the diagonal of a block, with no row or column in common if it has room.
std::array<Box, 3> patch_boxes(const Box& block) {
  constexpr std::array<Index, 2> kSides{12, 32};
  std::array<Box, 3> boxes{block, block, block};
  for (Index number = 0; number < std::ssize(boxes); ++number) {
    for (int axis = 0; axis < block.rank; ++axis) {
      const int side = axis - (block.rank - 2);
      const Index extent = side < 0 ? 1 : std::min(kSides[side], block.extent[axis]);
      boxes[number].extent[axis] = extent;
      boxes[number].start[axis] += (block.extent[axis] - extent) * (2 * number + 1) / (2 * std::ssize(boxes));
    }
  }
  return boxes;
}

}  // namespace

/// The tiles in which one measure of the error is largest.
class WorstTiles {
 public:
  explicit WorstTiles(std::size_t most) : most_(most) {}

  void offer(double measure, Index tile) {
    if (!(measure > 0)) return;
    list_.insert(std::ranges::upper_bound(list_, measure, std::greater(), &Entry::first), {measure, tile});
    if (list_.size() > most_) list_.pop_back();
  }

  using Entry = std::pair<double, Index>;
  [[nodiscard]] const std::vector<Entry>& list() const { return list_; }

 private:
  std::size_t most_;
  std::vector<Entry> list_;
};

class OutputCheck::Block::ProductScreen {
 public:
  ProductScreen(Block& owner, const Box& block)
      : owner_(owner),
        tier_(*owner.references_.short_sums),
        native_(*tier_.computation.setting().errors),
        limits_(owner.rule_.limits(tier_.factors)),
        got_(owner.check_.got_),
        block_(block),
        tiles_(block, owner.check_.tiling_.tile_elements),
        evaluator_(tier_.computation),
        wide_(owner.references_.wide->computation) {}

  bool run() {
    if (!patches_look_sound()) return false;
    evaluator_.begin_block(block_);
    return screen_tiles() && settle_worst() && measure_by_patches();
  }

 private:
  /// A part of the block that is computed in fp64 too.
  struct Patch {
    Box box;
    std::vector<double> exact, error, got;
  };

  /// Comes first, so that a kernel that is wrong everywhere costs no second product.
  bool patches_look_sound() {
    constexpr Index kFewOfPatch = 32;
    double squares = 0;
    for (const Box& box : patch_boxes(block_)) {
      const Index count = box.size();
      const Tile tile = wide_.evaluate(box);
      const Patch& patch =
          patches_.emplace_back(Patch{box, wide_.doubles(tile.value, count), wide_.doubles(tile.error, count),
                                      wide_.doubles(wide_.load(got_, box), count)});
      Index doubtful = 0;
      for (Index i = 0; i < count; ++i) {
        doubtful += std::abs(patch.got[i] - patch.exact[i]) <= limits_.granted * patch.error[i] ? 0 : 1;
        squares += patch.exact[i] * patch.exact[i] / static_cast<double>(count);
      }
      if (doubtful > count / kFewOfPatch) return false;
    }
    return squares > kSmallestMeanSquare;
  }

  bool screen_tiles() {
    Tally& counted = owner_.tally;
    Index doubtful = 0;
    for (Index number = 0; number < tiles_.count(); ++number) {
      const Box box = tiles_[number];
      const Index count = box.size();
      const Tile tile = evaluator_.evaluate(box);
      const Buffer got = evaluator_.load(got_, box);
      const Buffer shares = evaluator_.allocate(count);
      const Screening screening =
          native_.screen(limits_, shares.get(), got.get(), evaluator_.operand(tile, count), count);
      doubtful += screening.doubtful;
      if (!screening.finite || doubtful > kEnoughViolations + counted.elements / kCostOfDoubt) return false;
      owner_.sample(count, [&](Index i) {
        return SampledElement{floats(tile.value)[i], floats(got)[i], floats(tile.error)[i]};
      });
      for (Index i = 0; screening.doubtful > 0 && i < count; ++i) {
        if (floats(shares)[i] < 0 && !settle(box.element(i))) return false;
      }
      counted.sums.xx += screening.cleared.xx;
      counted.sums.xd += screening.cleared.xd;
      counted.sums.dd += screening.cleared.dd;
      by_size_.offer(screening.cleared.max_abs, number);
      by_ratio_.offer(screening.cleared.max_rel, number);
      by_share_.offer(screening.cleared.max_share, number);
    }
    const double typical = std::sqrt(counted.sums.xx / static_cast<double>(counted.elements));
    return std::ranges::all_of(counted.sample, [&](const SampledElement& element) {
      return element.error <= kWidestScreenedBudget * std::max(std::abs(element.exact), typical);
    });
  }

  /// The elements that the screen found worst, by each measure.
  bool settle_worst() {
    const auto settle_in = [&](const WorstTiles& worst, auto measure) {
      return std::ranges::all_of(worst.list(), [&](const WorstTiles::Entry& entry) {
        const Box box = tiles_[entry.second];
        const Tile tile = evaluator_.evaluate(box);
        const Buffer got = evaluator_.load(got_, box);
        std::pair<float, Index> largest{0, 0};
        for (Index i = 0, count = box.size(); i < count; ++i) {
          const float x = floats(tile.value)[i];
          const float size = measure(std::abs(floats(got)[i] - x), std::abs(x), floats(tile.error)[i]);
          if (size > largest.first) largest = {size, i};
        }
        return settle(box.element(largest.second));
      });
    };
    return settle_in(by_size_, [](float miss, float, float) { return miss; }) &&
           settle_in(by_ratio_, [](float miss, float size, float) { return size > 0 ? miss / size : 0; }) &&
           settle_in(by_share_, [](float miss, float, float error) { return miss / error; }) &&
           (owner_.screened_worst || settle(block_.element(0)));
  }

  /// Whether an element is within its budget in fp64. Mostly a lower bound shows that, at far less cost.
  bool settle(const Box& place) {
    const Tile tile = wide_.evaluate(place);
    Element element =
        owner_.rule_.assess({wide_.doubles(tile.value, 1)[0], 0, wide_.doubles(tile.error, 1)[0]},
                            owner_.references_.wide->factors, owner_.output_at(place));
    if (element.violates() || !element.certain) element = owner_.settle(place, false);
    if (element.status != Element::Status::within || !std::isfinite(element.exact)) return false;
    add_to_maxima(element.exact, element.miss);
    element.position = place.offset(owner_.check_.strides_.data());
    std::optional<Element>& worst = owner_.screened_worst;
    if (!worst || element.share() > worst->share()) worst = element;
    return true;
  }

  void add_to_maxima(double exact, double miss) {
    ErrorSums& sums = owner_.tally.sums;
    const double size = std::abs(miss);
    sums.max_abs = std::max(sums.max_abs, size);
    // One ULP is above u·|x|, so few elements need theirs worked out.
    if (size > sums.max_ulp * 0x1p-24 * std::abs(exact))
      sums.max_ulp = std::max(sums.max_ulp, size / ulp(DType::fp32, exact));
    if (exact != 0) sums.max_rel = std::max(sums.max_rel, size / std::abs(exact));
  }

  /// The screen's sums of errors hold its own errors too. The patches show which share is the kernel's, and
  /// whether the screen kept to its part of the budget.
  bool measure_by_patches() {
    double kernel = 0;
    double screened = 0;
    double elements = 0;
    for (const Patch& patch : patches_) {
      const Tile tile = evaluator_.evaluate(patch.box);
      for (Index i = 0; i < std::ssize(patch.got); ++i) {
        const double value = floats(tile.value)[i];
        const double budget = std::max<double>(patch.error[i], floats(tile.error)[i]);
        if (std::abs(value - patch.exact[i]) > tier_.factors.uncertain * budget) return false;
        const double miss = patch.got[i] - patch.exact[i];
        add_to_maxima(patch.exact[i], miss);
        kernel += miss * miss;
        screened += (patch.got[i] - value) * (patch.got[i] - value);
        ++elements;
      }
    }
    ErrorSums& sums = owner_.tally.sums;
    // A kernel that adds in the screen's order shares its errors, and the screen then sees none.
    const bool sees_errors = 2 * screened > kernel;
    const double dd =
        std::max(kernel * (sees_errors ? sums.dd / screened : static_cast<double>(block_.size()) / elements),
                 sums.max_abs * sums.max_abs);
    sums.xd *= sums.dd > 0 ? std::sqrt(dd / sums.dd) : 0;
    sums.dd = dd;
    return true;
  }

  static const float* floats(const Buffer& buffer) { return reinterpret_cast<const float*>(buffer.get()); }

  Block& owner_;
  ReferenceTier& tier_;
  const NativeArithmetic& native_;
  Limits limits_;
  const Tensor& got_;
  const Box& block_;
  Partition tiles_;
  Evaluator evaluator_;
  Evaluator wide_;
  std::vector<Patch> patches_;
  WorstTiles by_size_{2};
  WorstTiles by_ratio_{1};
  WorstTiles by_share_{1};
};

bool OutputCheck::Block::screen_product(const Box& block) {
  return references_.short_sums && !check_.shortcut_ && block.size() >= kSmallestScreenedBlock &&
         ProductScreen(*this, block).run();
}

}  // namespace opcheck
