#include "runner/sweep/scan.hpp"

#include <algorithm>
#include <deque>

#include "judge/tally.hpp"

namespace opcheck::exhaustive {
namespace {

using Status = Element::Status;

constexpr Index kTileElements = 2048;

const double* doubles(const Buffer& buffer) { return reinterpret_cast<const double*>(buffer.get()); }

/// False if a's share of its limit is plainly no larger than b's. It saves most elements two divisions.
bool may_exceed(const Element& a, const Element& b) {
  return a.allowed == 0 || b.allowed == 0 || std::abs(a.miss) * b.allowed > std::abs(b.miss) * a.allowed;
}

void extend(Stretch& stretch, Index place) {
  if (stretch.count++ == 0) stretch.span.first = place;
  stretch.span.last = place;
}

/// Holds one block against one reading of the formula.
class Scanner {
 public:
  Scanner(const Trial& trial, const Output& expected, const Tensor& got, Index origin,
          std::optional<DType> operand_dtype)
      : line_(trial.line),
        got_(got),
        origin_(origin),
        rule_(trial.context.standard, trial.thresholds.get(trial.subject.op->name, got.dtype()), got.dtype(),
              expected),
        references_(expected.value, rule_, operand_dtype, trial.context),
        tier_(references_.careful.value()),
        careful_(references_),
        evaluator_(tier_.computation) {
    if (!expected.also) return;
    other_careful_.emplace(alternative_.emplace(*expected.also, rule_, operand_dtype, trial.context));
  }

  Cell scan(Span span) {
    if (references_.mode != ReferenceMode::mpfr) {
      begin(span);
      in_fp64();
      if (!references_.precise || confirm()) return cell_;
    }
    begin(span);
    in_mpfr();
    return cell_;
  }

 private:
  /// A tile after the screen, which leaves a negative share where it has doubts.
  struct Screened {
    Span span;
    Tile exact;
    Buffer got;
    Buffer shares;
    Screening screening;
  };

  [[nodiscard]] Box box_of(Span span) const { return {1, {span.first - origin_}, {span.size()}}; }
  [[nodiscard]] long double output_at(Index place) const { return got_.at(place - origin_); }

  void begin(Span span) {
    cell_ = {};
    cell_.span = span;
    cell_.first_output = static_cast<double>(output_at(span.first));
    finite_inputs_ = std::isfinite(line_.value(span.first));
    nominees_ = {};
  }

  template <class Work>
  void for_each_tile(Work work) {
    for (Index first = cell_.span.first; first <= cell_.span.last; first += kTileElements)
      work(Span{first, std::min(first + kTileElements - 1, cell_.span.last)});
    cell_.wrong.worst = nominees_.worst;
    cell_.wrong.grossest = nominees_.grossest;
  }

  Screened screen(Span span) {
    const Index count = span.size();
    Screened tile{span,
                  evaluator_.evaluate(box_of(span)),
                  evaluator_.load(got_, box_of(span)),
                  evaluator_.allocate(count),
                  {}};
    tile.screening = tier_.computation.setting().errors->screen(rule_.limits(tier_.factors),
                                                                tile.shares.get(), tile.got.get(),
                                                                evaluator_.operand(tile.exact, count), count);
    return tile;
  }

  /// Visits the elements that the screen cleared, or else those that it did not.
  template <class Visit>
  void for_each_element(const Screened& tile, bool cleared, Visit visit) const {
    const double* values = doubles(tile.exact.value);
    const double* errors = doubles(tile.exact.error);
    for (Index i = 0, count = tile.span.size(); i < count; ++i) {
      if ((doubles(tile.shares)[i] >= 0) != cleared) continue;
      Element element = rule_.assess({values[i], 0, errors != nullptr ? errors[i] : 0}, tier_.factors,
                                     doubles(tile.got)[i]);
      element.position = tile.span.first + i;
      visit(element);
    }
  }

  /// Of the cleared elements, only those in the tiles with the largest errors are visited.
  void in_fp64() {
    std::optional<Screened> most_ulp;
    std::optional<Screened> most_share;
    for_each_tile([&](Span span) {
      const Screened tile = screen(span);
      if (tile.screening.doubtful > 0) {
        for_each_element(tile, false, [&](const Element& element) {
          const bool open = !element.certain || (alternative_ && element.violates());
          open ? count(settle(element.position, false)) : count(element);
        });
      }
      if (tile.screening.doubtful == span.size()) return;
      const ErrorSums& sums = tile.screening.cleared;
      if (!most_ulp || sums.max_ulp > most_ulp->screening.cleared.max_ulp) most_ulp = tile;
      if (!most_share || sums.max_share > most_share->screening.cleared.max_share) most_share = tile;
    });
    if (!most_ulp || !most_share) return;
    const auto measure = [&](const Element& element) { cell_.extremes.include(element); };
    for_each_element(*most_ulp, true, measure);
    if (most_share->span.first != most_ulp->span.first) for_each_element(*most_share, true, measure);
  }

  void in_mpfr() {
    for_each_tile([&](Span span) {
      Index place = span.first;
      for (const Estimate& estimate : careful_.precise(box_of(span))) {
        Element element = rule_.assess(estimate, references_.precise->factors, output_at(place));
        element.position = place++;
        count(alternative_ && element.violates() ? settle(element.position, true) : element);
      }
    });
  }

  /// By either formula that the operator allows.
  Element settle(Index place, bool by_mpfr) {
    const Box box = box_of({place, place});
    const auto assess = [&](ReferenceEvaluator& climber) {
      return by_mpfr ? rule_.assess(climber.precise(box)[0], references_.precise->factors, output_at(place))
                     : climber.assess(rule_, box, output_at(place), false);
    };
    Element element = assess(careful_);
    if (element.violates() && other_careful_) {
      if (const Element other = assess(*other_careful_); !other.violates()) element = other;
    }
    element.position = place;
    return element;
  }

  /// False if MPFR overrules fp64, which then cannot be trusted with this cell.
  bool confirm() {
    std::optional<Element> latest;
    for (std::optional<Element>* kept :
         {&cell_.extremes.by_ulp, &cell_.extremes.by_share, &cell_.wrong.worst, &cell_.wrong.grossest}) {
      if (!*kept) continue;
      if (!latest || latest->position != (*kept)->position) latest = settle((*kept)->position, true);
      if (latest->status != (*kept)->status) return false;
      *kept = latest;
    }
    return true;
  }

  void count(const Element& element) {
    cell_.extremes.include(element);
    if (element.violates()) {
      extend(cell_.wrong, element.position);
      cell_.special += static_cast<Index>(element.status == Status::special);
      const double small_ulp = rule_.thresholds().small_ulp;
      if (!nominees_.worst || may_exceed(element, *nominees_.worst) ||
          nominees_.could_matter(element, small_ulp))
        nominees_.nominate(element, small_ulp);
    } else if (element.status == Status::unprovable) {
      ++cell_.unprovable;
    } else if (element.status == Status::out_of_range || (finite_inputs_ && std::isinf(element.exact))) {
      extend(cell_.too_big, element.position);
      if (!cell_.too_big.worst) cell_.too_big.worst = element;
    }
  }

  const NumberLine& line_;
  const Tensor& got_;
  Index origin_;  ///< The place of the block's first input
  Rule rule_;
  References references_;
  ReferenceTier& tier_;
  ReferenceEvaluator careful_;
  Evaluator evaluator_;
  std::optional<References> alternative_;
  std::optional<ReferenceEvaluator> other_careful_;

  Cell cell_;
  Tally nominees_;
  bool finite_inputs_ = true;
};

}  // namespace

void Extremes::include(const Element& element) {
  if ((element.status != Status::within && element.status != Status::beyond) || !std::isfinite(element.exact))
    return;
  if (!by_ulp || std::abs(element.miss) * by_ulp->ulp > std::abs(by_ulp->miss) * element.ulp)
    by_ulp = element;
  if (!by_share || (may_exceed(element, *by_share) && element.share() > by_share->share()))
    by_share = element;
}

void Extremes::include(const Extremes& others) {
  if (others.by_ulp) include(*others.by_ulp);
  if (others.by_share) include(*others.by_share);
}

void scan(const Trial& trial, const Arguments& arguments, const Tensor& got, std::span<Cell> cells) {
  const Output expected = held_in(got.dtype(), trial.subject.op->formula(arguments).at(0));
  std::deque<Scanner> scanners;
  for (const Reading& reading : trial.subject.readings(arguments))
    scanners.emplace_back(trial, expected, got, cells[0].span.first, reading.operand_dtype);
  for (Cell& cell : cells) {
    cell = scanners[0].scan(cell.span);
    for (std::size_t i = 1; i < scanners.size() && cell.wrong.count > 0; ++i) {
      if (Cell other = scanners[i].scan(cell.span); other.wrong.count < cell.wrong.count)
        cell = std::move(other);
    }
  }
}

}  // namespace opcheck::exhaustive
