#include "judge/sweep.hpp"

#include <algorithm>
#include <cmath>

#include "reference/shortcut.hpp"

namespace opcheck {
namespace {

using Status = Element::Status;

constexpr Index kSampleSize = 2048;

/// Above this many doubtful elements, a tile without products is cheaper to compute again as a whole.
constexpr Index kFewDoubtful = 4;

/// With products, it is above one in this many that a block is.
constexpr Index kDoubtfulShare = 100;

/// After this many violations in a block, others are looked at only if they could change the verdict.
constexpr Index kEnoughViolations = 16;

/// Where more than one element in this many is a violation, the rest of a block is only screened.
constexpr Index kWholesaleShare = 8;

/// How many of the blocks' worst passing elements get their full budget, so that its share is not overstated.
constexpr std::size_t kFinalists = 4;

/// The distance between sampled elements. An odd one keeps clear of power-of-two patterns.
Index sample_step(Index elements) { return std::max<Index>(elements / kSampleSize, 1) | 1; }

/// The first sampled position in a tile, after `before` elements of its block.
Index first_sampled(Index before, Index step) { return (step - (before + step / 2) % step) % step; }

/// A shortcut bounds the budget of operands as they are, so it serves no other standard or reading.
std::shared_ptr<const Shortcut> shortcut_of(const Output& expected, const Rule& rule, const Ladder& ladder) {
  const bool usable = expected.shortcut && expected.shortcut->stands_for(expected.value) &&
                      rule.uses_budget() && is_float(rule.dtype()) &&
                      ladder.mode == ReferenceMode::automatic &&
                      !ladder.wide->computation.setting().operand_dtype;
  return usable ? expected.shortcut : nullptr;
}

Tiling tiling_of(const Program& program, const Shortcut* shortcut) {
  const Tiling own = program.tiling(program.root());
  if (shortcut == nullptr) return own;
  // Where the formula has to take over, it works through a block in pieces the size of its own blocks.
  return {shortcut->blocks(), std::max(own.tile_elements, own.blocks[0].size())};
}

}  // namespace

/// One thread's work on one block.
class Sweep::Block {
 public:
  explicit Block(Sweep& sweep)
      : sweep_(sweep), rule_(sweep.rule_), ladder_(sweep.ladder_), climber_(sweep.ladder_) {}

  Tally tally;
  std::optional<Element>
      screened_worst;  ///< Among the cleared elements, by what may be a lower bound of the budget

  void run(const Box& block) {
    if (sweep_.shortcut_) {
      Rung& rung = ladder_.narrow ? *ladder_.narrow : *ladder_.wide;
      const std::optional<Tile> all =
          sweep_.shortcut_->screen(rung.computation.setting(), rule_.limits(rung.trust), block, sweep_.got_);
      if (all && screen(rung, block, &*all)) return;
    }
    for (std::optional<Rung>* rung : {&ladder_.narrow, &ladder_.wide, &ladder_.careful}) {
      if (*rung && ladder_.wide && screen(**rung, block, nullptr)) return;
    }
    tally = {};
    screened_worst.reset();
    in_mpfr(block);
  }

  /// The last word on one element, short of MPFR unless it is needed or `confirm` asks for it.
  Element settle(const Box& element, bool confirm) {
    const long double got = output_at(element);
    Element settled = climber_.assess(rule_, element, got, confirm);
    if (settled.violates() && sweep_.alternative_) {
      if (!other_climber_) other_climber_.emplace(*sweep_.alternative_);
      const Element other = other_climber_->assess(rule_, element, got, confirm);
      if (!other.violates()) settled = other;
    }
    settled.position = element.offset(sweep_.strides_.data());
    return settled;
  }

 private:
  [[nodiscard]] long double output_at(const Box& element) const {
    const Tensor& got = sweep_.got_;
    return read_element(got.dtype(),
                        got.data() + element.offset(got.strides().data()) * size_of(got.dtype()));
  }

  /// The positions in a tile that belong to the sample.
  template <class Take>
  void sample(Index count, Take take) {
    const Index step = sample_step(sweep_.got_.size());
    for (Index i = first_sampled(tally.elements, step); i < count; i += step) tally.sample.push_back(take(i));
    tally.elements += count;
  }

  /// False if the block is better left to the next rung, as when this one may have overflowed. `all` is
  /// the whole block, if it has been computed.
  bool screen(Rung& rung, const Box& block, const Tile* all) {
    tally = {};
    screened_worst.reset();
    const bool narrow = ladder_.narrow && &rung == &*ladder_.narrow;
    Evaluator evaluator(rung.computation);
    const NativeArithmetic& native = *rung.computation.setting().errors;
    const Limits limits = rule_.limits(rung.trust);
    if (!sweep_.shortcut_) evaluator.begin_block(block);
    const Partition tiles(block, sweep_.tiling_.tile_elements);
    for (Index number = 0; number < tiles.count(); ++number) {
      const Box box = tiles[number];
      const Index count = box.size();
      const Tile exact = all != nullptr ? evaluator.part_of(*all, block, box) : evaluator.evaluate(box);
      const Buffer got = evaluator.load(sweep_.got_, box);
      const Buffer shares = evaluator.allocate(count);
      const Screening screening =
          native.screen(limits, shares.get(), got.get(), evaluator.operand(exact, count), count);
      if ((narrow && !screening.finite) ||
          (evaluator.divided_by_infinity() && (narrow || ladder_.fp64_may_overflow)))
        return false;

      const auto at = [&](const Buffer& buffer, Index i) {
        double value = 0;
        if (buffer) native.store(&value, nullptr, buffer.get() + i * native.width(), 1);
        return value;
      };
      const auto screened = [&](Index i) {
        return rule_.assess({at(exact.value, i), 0, at(exact.error, i)}, rung.trust,
                            is_float(rule_.dtype()) ? at(got, i) : output_at(box.element(i)));
      };
      const std::optional<ErrorSums> wholesale =
          fails_wholesale(screening, count) ? measure_all(evaluator, native, limits, got, exact, count)
                                            : std::nullopt;
      tally.add(wholesale.value_or(screening.cleared));
      sample(count, [&](Index i) {
        return SampledElement{at(exact.value, i), at(got, i), at(exact.error, i)};
      });
      const bool new_worst =
          screening.doubtful < count && (!screened_worst || screening.cleared.max_share > worst_share_);
      if (screening.doubtful == 0 && !new_worst) continue;

      const std::vector<double> share = evaluator.doubles(shares, count);
      if (new_worst) {
        const Index i = std::find(share.begin(), share.end(), screening.cleared.max_share) - share.begin();
        worst_share_ = screening.cleared.max_share;
        screened_worst = screened(std::min(i, count - 1));
        screened_worst->position = box.element(i).offset(sweep_.strides_.data());
      }
      if (wholesale) {
        count_wholesale(box, share, *wholesale, evaluator.doubles(got, count),
                        evaluator.doubles(exact.value, count), screened);
      } else if (screening.doubtful > 0) {
        look_again(box, share, screening.doubtful, screened);
      }
      // Where the lower bound clears too little of a sound product, a second product is cheaper than second
      // looks.
      const bool wasteful =
          screening.doubtful > std::max(kFewDoubtful, count / kDoubtfulShare) && number + 1 < tiles.count();
      const bool all_excused = tally.beyond + tally.unprovable + tally.out_of_range == 0;
      if (number == 0 && wasteful && all_excused && sweep_.has_products_ && &rung != &*ladder_.careful)
        return false;
    }
    return true;
  }

  /// Whether so much of the block so far is wrong, and of this tile doubtful, that the screen is believed.
  [[nodiscard]] bool fails_wholesale(const Screening& screening, Index count) const {
    return is_float(rule_.dtype()) && !sweep_.confirm_each_ &&
           tally.beyond >= std::max(kEnoughViolations, tally.elements / kWholesaleShare) &&
           screening.doubtful > count / kWholesaleShare;
  }

  /// The error sums of a whole tile, if all of it is finite.
  static std::optional<ErrorSums> measure_all(Evaluator& evaluator, const NativeArithmetic& native,
                                              Limits limits, const Buffer& got, const Tile& exact,
                                              Index count) {
    limits.exact = false;
    limits.absolute = info(DType::fp32).max / 2;
    const Screening all = native.screen(limits, evaluator.allocate(count).get(), got.get(),
                                        evaluator.operand(exact, count), count);
    return all.doubtful == 0 && all.finite ? std::optional(all.cleared) : std::nullopt;
  }

  /// Counts each doubtful element as a violation, and settles only those that could change the verdict.
  template <class Screened>
  void count_wholesale(const Box& box, const std::vector<double>& share, const ErrorSums& sums,
                       const std::vector<double>& got, const std::vector<double>& exact,
                       const Screened& screened) {
    const double small_ulp = rule_.thresholds().small_ulp;
    const double known = tally.grossest ? std::abs(tally.grossest->miss) : 0;
    std::vector<std::pair<double, Index>> larger;
    for (Index i = 0; i < std::ssize(share); ++i) {
      if (share[i] >= 0) continue;
      violations_.push_back(i);
      if (const double miss = std::abs(got[i] - exact[i]); miss > known && sums.max_ulp > small_ulp)
        larger.emplace_back(miss, i);
    }
    tally.beyond += std::ssize(violations_);
    locate_violations(box);
    std::ranges::sort(larger, std::greater());
    for (const auto& [miss, i] : larger) {
      if (!tally.could_matter(screened(i), small_ulp)) continue;
      if (const Element element = settle(box.element(i), false); element.violates())
        tally.nominate(element, small_ulp);
    }
  }

  template <class Screened>
  void look_again(const Box& box, const std::vector<double>& share, Index doubtful,
                  const Screened& screened) {
    const bool whole_tile = doubtful > kFewDoubtful && !sweep_.has_products_;
    std::vector<Estimate> careful;
    for (Index i = 0, count = box.size(); i < count; ++i) {
      if (share[i] >= 0) continue;
      Element element = screened(i);
      // NaN, infinity and overflow in the right places need no better budget.
      bool settled =
          !element.violates() && (element.status != Status::within || !std::isfinite(element.exact));
      if (!settled && whole_tile) {
        if (careful.empty()) careful = climber_.careful(box);
        element = rule_.assess(careful[i], ladder_.careful->trust,
                               is_float(rule_.dtype()) ? element.got : output_at(box.element(i)));
        settled = element.certain && !(element.violates() && (sweep_.alternative_ || sweep_.confirm_each_));
      }
      record(element, box, i, settled);
    }
    locate_violations(box);
  }

  void record(Element element, const Box& box, Index i, bool settled) {
    const double small_ulp = rule_.thresholds().small_ulp;
    if (!settled && tally.beyond >= kEnoughViolations && !tally.could_matter(element, small_ulp))
      return count_in_tile(element, i);
    if (!settled) element = settle(box.element(i), sweep_.confirm_each_);
    count_in_tile(element, i);
    // Working out a position costs more than all the rest, so it waits until the element is a new record.
    element.position = -1;
    tally.nominate(element, small_ulp);
    for (std::optional<Element>* kept : {&tally.worst, &tally.grossest, &tally.first_too_big}) {
      if (*kept && (*kept)->position < 0) (*kept)->position = box.element(i).offset(sweep_.strides_.data());
    }
  }

  void count_in_tile(const Element& element, Index i) {
    tally.count(element);
    if (element.violates()) violations_.push_back(i);
  }

  /// Ends a tile. Only its first and last violations get their full coordinates, and the others a column.
  void locate_violations(const Box& tile) {
    if (violations_.empty()) return;
    const Box first = tile.element(violations_.front());
    const Box last = tile.element(violations_.back());
    Box hull = tile;
    for (int axis = 0; axis < tile.rank; ++axis) {
      hull.start[axis] = first.start[axis];
      hull.extent[axis] = last.start[axis] - first.start[axis] + 1;
      if (hull.extent[axis] > 1) break;
    }
    if (const int axis = tile.rank - 1; axis >= 0 && hull.extent[axis] == tile.extent[axis]) {
      Index row = 0;
      for (Index& i : violations_) {
        while (i >= row + tile.extent[axis]) row += tile.extent[axis];
        i -= row;
      }
      const auto [left, right] = std::ranges::minmax(violations_);
      hull.start[axis] += left;
      hull.extent[axis] = right - left + 1;
    }
    tally.add(Spread{first.offset(sweep_.strides_.data()), last.offset(sweep_.strides_.data()), hull});
    violations_.clear();
  }

  void in_mpfr(const Box& block) {
    const Partition tiles(block, sweep_.tiling_.tile_elements);
    for (Index number = 0; number < tiles.count(); ++number) {
      const Box box = tiles[number];
      const std::vector<Estimate> estimates = climber_.precise(box);
      sample(box.size(), [&](Index i) {
        return SampledElement{estimates[i].value, static_cast<double>(output_at(box.element(i))),
                              estimates[i].error};
      });
      for (Index i = 0, count = box.size(); i < count; ++i) {
        const Element element = rule_.assess(estimates[i], ladder_.precise->trust, output_at(box.element(i)));
        record(element, box, i, !element.violates() || !sweep_.alternative_);
      }
      locate_violations(box);
    }
  }

  Sweep& sweep_;
  const Rule& rule_;
  Ladder& ladder_;
  Climber climber_;
  std::optional<Climber> other_climber_;
  std::vector<Index> violations_;  ///< Places in the current tile, ascending
  double worst_share_ = 0;
};

Sweep::Sweep(const Output& expected, const Tensor& got, const Rule& rule, std::optional<DType> operand_dtype,
             const Bench& bench)
    : rule_(rule),
      pool_(bench.pool),
      ladder_(expected.value, rule, operand_dtype, bench),
      got_(expected.arranged(got)),
      strides_(row_major_strides(got_.shape())),
      shortcut_(shortcut_of(expected, rule, ladder_)),
      tiling_(tiling_of(ladder_.program, shortcut_.get())),
      has_products_(ladder_.program.has(Node::Kind::contract)),
      reference_(ladder_.mode != ReferenceMode::automatic ? reference_names()[static_cast<int>(ladder_.mode)]
                 : ladder_.narrow                         ? "fp32"
                                                          : "fp64") {
  if (expected.also) alternative_.emplace(reshape(*expected.also, got_.shape()), rule, operand_dtype, bench);
}

Tally Sweep::probe() {
  Block block(*this);
  if (tiling_.blocks.count() > 0) block.run(tiling_.blocks[0]);
  return block.tally;
}

Tally Sweep::run() {
  if (got_.size() == 0) return {};
  (ladder_.narrow ? ladder_.narrow : ladder_.wide ? ladder_.wide : ladder_.precise)->computation.prepare();
  Tally tally = all_blocks();
  if (!confirm(tally)) {
    // fp64 was itself wrong, as it is when fp64 data overflows inside a formula.
    confirm_each_ = true;
    tally = all_blocks();
  }
  return tally;
}

std::vector<Element> Sweep::sampled(const Tally& tally) {
  const Trust trust = (ladder_.wide ? ladder_.wide : ladder_.precise)->trust;
  const Index step = sample_step(got_.size());
  std::vector<Element> elements;
  // Walking the tiles again spares every passing call the positions.
  for (Index block = 0; block < tiling_.blocks.count(); ++block) {
    const Partition tiles(tiling_.blocks[block], tiling_.tile_elements);
    for (Index number = 0, before = 0; number < tiles.count(); ++number) {
      const Box box = tiles[number];
      for (Index i = first_sampled(before, step); i < box.size(); i += step) {
        const SampledElement& seen = tally.sample.at(elements.size());
        elements.push_back(rule_.assess({seen.exact, 0, seen.error}, trust, seen.got));
        elements.back().position = box.element(i).offset(strides_.data());
      }
      before += box.size();
    }
  }
  // The screen's budget may be a lower bound. It is believed where violations are common, and it finds
  // about as many as there are.
  const Index apparent = std::ranges::count_if(elements, &Element::violates);
  const Index due = tally.beyond * std::ssize(elements) / tally.elements;
  if (tally.beyond > tally.elements / kWholesaleShare && apparent <= due + due / 10) return elements;
  Block block(*this);
  for (Element& element : elements) {
    if (element.violates()) element = block.settle(Box::whole(got_.shape()).element(element.position), false);
  }
  return elements;
}

Element Sweep::element_at(Index position) {
  return Block(*this).settle(Box::whole(got_.shape()).element(position), false);
}

Tally Sweep::all_blocks() {
  const double small_ulp = rule_.thresholds().small_ulp;
  std::vector<Tally> tallies(tiling_.blocks.count());
  std::vector<std::optional<Element>> finalists(tallies.size());
  pool_.for_each(tiling_.blocks.count(), [&](Index number) {
    Block block(*this);
    block.run(tiling_.blocks[number]);
    tallies[number] = std::move(block.tally);
    finalists[number] = block.screened_worst;
  });
  Tally total;
  for (const Tally& tally : tallies) total.merge(tally, small_ulp);
  if (total.beyond > 0) return total;

  const bool understated = (has_products_ || ladder_.narrow) && !ladder_.program.shares_reductions();
  std::erase(finalists, std::nullopt);
  std::stable_sort(finalists.begin(), finalists.end(),
                   [](const auto& a, const auto& b) { return a->share() > b->share(); });
  finalists.resize(std::min(finalists.size(), kFinalists));
  Block block(*this);
  for (const std::optional<Element>& screened : finalists) {
    const Element element =
        understated ? block.settle(Box::whole(got_.shape()).element(screened->position), false) : *screened;
    if (!element.violates()) total.nominate(element, small_ulp);
  }
  return total;
}

bool Sweep::confirm(Tally& tally) {
  if (ladder_.mode != ReferenceMode::automatic) return true;
  Block block(*this);
  for (std::optional<Element>* kept : {&tally.worst, &tally.grossest, &tally.first_too_big}) {
    if (!*kept || (kept == &tally.worst && !tally.worst->violates())) continue;
    const Element confirmed = block.settle(Box::whole(got_.shape()).element((*kept)->position), true);
    reference_ = "mpfr";
    if (confirmed.violates() != (*kept)->violates()) return false;
    if (confirmed.status == Status::out_of_range) tally.out_of_range = std::max<Index>(tally.out_of_range, 1);
    *kept = confirmed;
  }
  return true;
}

}  // namespace opcheck
