#include "runner/sweep/ranges.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "judge/tally.hpp"
#include "runner/runs.hpp"

namespace opcheck::exhaustive {
namespace {

/// The judge sees all the inputs of a range up to this size, and as many of a larger one.
constexpr Index kMostJudged = 1 << 16;

constexpr Index kFewestToDiagnose = 64;

/// Ranges end where the kind or sign of the input changes, and in at most this many other places.
constexpr std::size_t kMostCuts = 8;

using Stretches = std::span<const Stretch* const>;

enum class Symptom : unsigned char { small, gross, special };

Symptom symptom_of(const Stretch& stretch) {
  if (!stretch.grossest) return Symptom::small;
  return stretch.grossest->status == Element::Status::special ? Symptom::special : Symptom::gross;
}

Span hull_of(Stretches stretches) { return {stretches.front()->span.first, stretches.back()->span.last}; }

/// At most kMostJudged, with both ends.
std::vector<Index> spread_over(Span span) {
  std::vector<Index> places(std::min(span.size(), kMostJudged));
  const Index steps = std::max<Index>(std::ssize(places) - 1, 1);
  for (Index i = 0; i < std::ssize(places); ++i) places[i] = span.first + i * (span.size() - 1) / steps;
  return places;
}

/// From the one at `start`, in a scattered order: in sorted inputs, the judge would take a bad range of the
/// function for a bad region of the tensor.
std::vector<Index> scattered(const std::vector<Index>& places, Index start) {
  constexpr double kGolden = 0.6180339887498949;
  const Index count = std::ssize(places);
  auto step = static_cast<Index>(kGolden * static_cast<double>(count));
  while (std::gcd(step, count) != 1) ++step;
  std::vector<Index> order(count);
  for (Index i = 0; i < count; ++i) order[i] = places[(start + i * step) % count];
  return order;
}

class Gatherer {
 public:
  Gatherer(const Trial& trial, const std::vector<Cell>& cells)
      : trial_(trial), line_(trial.line), cells_(cells), passing_(spread_over(trial.subject.inputs)) {
    std::erase_if(passing_, [&](Index place) {
      const Cell& cell =
          *std::ranges::lower_bound(cells_, place, {}, [](const Cell& c) { return c.span.last; });
      const auto within = [place](Span span) { return span.first <= place && place <= span.last; };
      return cell.obstacle || within(cell.wrong.span) || within(cell.too_big.span) ||
             !std::isfinite(line_.value(place));
    });
  }

  std::vector<InputRange> ranges() {
    add_obstacles();
    for (Stretch Cell::*const member : {&Cell::wrong, &Cell::too_big}) {
      std::vector<const Stretch*> stretches;
      for (const Cell& cell : cells_) {
        if ((cell.*member).count > 0) stretches.push_back(&(cell.*member));
      }
      for (const Stretches group : grouped(stretches))
        member == &Cell::wrong ? add_wrong(group) : add_too_big(group);
    }
    add_rest();
    std::ranges::stable_sort(found_, {}, [](const Found& one) { return one.span.first; });
    std::vector<InputRange> all;
    for (const Found& one : found_) {
      InputRange& range = all.emplace_back(one.range);
      range.low = line_.value(one.span.first);
      range.high = line_.value(one.span.last);
      range.kind = line_.kind(one.span);
      range.inputs = one.span.size();
    }
    return all;
  }

 private:
  struct Found {
    Span span;
    InputRange range;
  };

  [[nodiscard]] Found found(Span span, Index affected, const Result& result,
                            const std::optional<Element>& worst = std::nullopt) const {
    return {span,
            {0, 0, InputKind::mixed, 0, affected, result.verdict, result.cause, result.message,
             point_of(line_, worst)}};
  }

  void add_obstacles() {
    for (const Cell& cell : cells_) {
      if (!cell.obstacle) continue;
      if (!found_.empty() && found_.back().range.verdict == cell.obstacle->verdict &&
          found_.back().span.last + 1 == cell.span.first) {
        found_.back().span.last = cell.span.last;
        found_.back().range.affected += cell.span.size();
        continue;
      }
      Result result;
      result.verdict = cell.obstacle->verdict;
      result.cause = cell.checked() ? kMemoryCause : "";
      result.message = cell.obstacle->message;
      found_.push_back(found(cell.span, cell.span.size(), result));
    }
  }

  /// Cuts at wide gaps, and between long runs of different symptoms; the plainest of those come first.
  [[nodiscard]] std::vector<Stretches> grouped(Stretches all) const {
    const auto gap = [&](std::size_t i) { return all[i]->span.first - all[i - 1]->span.last; };
    const auto other_kind = [&](std::size_t i) {
      return line_.end_of_kind(all[i - 1]->span.last) < all[i]->span.first;
    };
    std::vector<std::size_t> runs;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (i == 0 || other_kind(i) || gap(i) > line_.binade() ||
          symptom_of(*all[i]) != symptom_of(*all[i - 1]))
        runs.push_back(i);
    }
    runs.push_back(all.size());
    const auto length = [&](std::size_t run) {
      return hull_of(all.subspan(runs[run], runs[run + 1] - runs[run])).size();
    };
    std::vector<std::size_t> cuts = {0, all.size()};
    std::vector<std::pair<Index, std::size_t>> candidates;
    for (std::size_t run = 1; run + 1 < runs.size(); ++run) {
      const std::size_t i = runs[run];
      const bool special =
          (symptom_of(*all[i]) == Symptom::special) != (symptom_of(*all[i - 1]) == Symptom::special);
      const Index plainness =
          gap(i) + std::min(length(run - 1), length(run)) + (special ? line_.binade() : 0);
      if (other_kind(i)) {
        cuts.push_back(i);
      } else if (plainness > line_.binade()) {
        candidates.emplace_back(plainness, i);
      }
    }
    std::ranges::sort(candidates, std::greater());
    for (std::size_t i = 0; i < std::min(candidates.size(), kMostCuts); ++i)
      cuts.push_back(candidates[i].second);
    std::ranges::sort(cuts);
    std::vector<Stretches> groups;
    for (std::size_t i = 1; i < cuts.size() && !all.empty(); ++i)
      groups.push_back(all.subspan(cuts[i - 1], cuts[i] - cuts[i - 1]));
    return groups;
  }

  /// What the check says of these inputs. The backend runs again, but each witness keeps the output that the
  /// sweep saw, so a fault that does not recur still counts. The first witness leads the call.
  [[nodiscard]] Result verdict_on(std::vector<Index> places, const std::vector<Element>& witnesses) const {
    std::map<Index, double> seen;
    for (const Element& witness : witnesses) {
      seen.emplace(witness.position, witness.got);
      places.push_back(witness.position);
    }
    std::ranges::sort(places);
    places.erase(std::unique(places.begin(), places.end()), places.end());
    places = scattered(
        places,
        witnesses.empty() ? 0 : std::ranges::lower_bound(places, witnesses[0].position) - places.begin());

    const Subject& subject = trial_.subject;
    const Tensor inputs = line_.padded(places);
    const Index count = std::ssize(places);
    const Arguments arguments = subject.arguments(inputs.sliced(0, 0, count));
    Tensor got = Tensor::zeros(arguments.dtype, {count});
    const Index width = size_of(got.dtype());
    if (places.size() > seen.size()) {
      const std::optional<Obstacle> obstacle = attempt([&] {
        const Tensor fresh =
            trial_.run(subject.arguments(inputs)).outputs[0].converted(got.dtype()).contiguous();
        std::memcpy(got.writable_data(), fresh.data(), count * width);
      });
      if (obstacle) return witnesses.empty() ? Result() : verdict_on({}, witnesses);
    }
    for (Index i = 0; i < count; ++i) {
      if (const auto witness = seen.find(places[i]); witness != seen.end())
        write_element(got.dtype(), got.writable_data() + i * width, witness->second);
    }
    Result result;
    judge(*subject.op, arguments, subject.readings(arguments), Candidates{{{got, trial_.backend.name()}}},
          trial_.thresholds, trial_.context, result);
    return result;
  }

  [[nodiscard]] Found judged(Stretches group) const {
    constexpr std::size_t kMostWitnesses = 1024;
    const double small_ulp =
        trial_.thresholds.get(trial_.subject.op->name, trial_.subject.output_dtype()).small_ulp;
    Tally tally;
    std::vector<Element> witnesses(1);
    for (std::size_t i = 0; i < group.size(); ++i) {
      const Stretch& stretch = *group[i];
      tally.beyond += stretch.count;
      tally.nominate(stretch.worst.value(), small_ulp);
      if (stretch.grossest) tally.nominate(*stretch.grossest, small_ulp);
      if (i % (group.size() / kMostWitnesses + 1) == 0) witnesses.push_back(*stretch.worst);
    }
    witnesses[0] = tally.worst.value();
    if (tally.grossest) witnesses.push_back(*tally.grossest);

    const Span span = hull_of(group);
    Result result = verdict_on(spread_over(span), witnesses);
    if (result.verdict == Verdict::pass || result.verdict == Verdict::skip) {
      result.verdict = Verdict::warn;
      result.message = "right only if the call's numbers are rounded otherwise than for the neighbours";
    } else if (!result.cause.empty() &&
               (span.size() < kFewestToDiagnose || line_.kind(span) == InputKind::nan)) {
      // Many mistakes would explain so few values. The true one also leaves the right values alone.
      const Result in_context = verdict_on(passing_, witnesses);
      if (in_context.cause != result.cause) {
        result.verdict = std::max(result.verdict, in_context.verdict);
        result.cause = in_context.cause;
        result.message = in_context.message + " (among inputs that pass)";
      }
    } else if (span.size() > kMostJudged) {
      result.message += " (in a sample of the range)";
    }
    return found(span, tally.beyond, result, tally.worst);
  }

  /// The large results at one end of a wide range must not excuse garbage at the other: if the binades around
  /// the worst input fail by themselves, they become a range of their own.
  void add_wrong(Stretches group) {
    const Index reach = 4 * line_.binade();
    const Found whole = judged(group);
    const Index worst =
        std::ranges::max(group, {}, [](const Stretch* s) { return s->worst.value().share(); })->span.first;
    const auto start = [](const Stretch* stretch) { return stretch->span.first; };
    const auto first = std::ranges::lower_bound(group, worst - reach, {}, start);
    const auto last = std::ranges::upper_bound(group, worst + reach, {}, start);
    if (whole.range.verdict != Verdict::fail && last - first < std::ssize(group)) {
      if (const Found around = judged({first, last}); around.range.verdict == Verdict::fail) {
        found_.push_back(around);
        if (first != group.begin()) found_.push_back(judged({group.begin(), first}));
        if (last != group.end()) found_.push_back(judged({last, group.end()}));
        return;
      }
    }
    found_.push_back(whole);
  }

  /// Where the judge finds a pole, nothing is amiss; where it finds wrong values, they have their own range.
  void add_too_big(Stretches group) {
    Index count = 0;
    for (const Stretch* stretch : group) count += stretch->count;
    Result result =
        verdict_on(spread_over(hull_of(group)), {group.front()->worst.value(), group.back()->worst.value()});
    if (result.cause != "range") return;
    result.message = fmt::format("the kernel is right, but the exact result does not fit {}",
                                 name(trial_.subject.output_dtype()));
    found_.push_back(found(hull_of(group), count, result));
  }

  /// What no single element shows, such as truncation.
  void add_rest() {
    if (passing_.empty()) return;
    const Span span{passing_.front(), passing_.back()};
    const Result result = verdict_on(passing_, {});
    if (result.verdict != Verdict::warn && result.verdict != Verdict::fail) return;
    const bool by_elements = result.worst && result.metrics && result.metrics->beyond > 0;
    found_.push_back(found(span, by_elements ? result.metrics->beyond : span.size(), result));
    if (by_elements) {
      found_.back().range.message +=
          ". These inputs were right the first time, so the result depends on more than its input";
    }
  }

  const Trial& trial_;
  const NumberLine& line_;
  const std::vector<Cell>& cells_;
  std::vector<Index> passing_;  ///< Finite inputs with nothing amiss, or an even sample of them
  std::vector<Found> found_;
};

}  // namespace

std::optional<Point> point_of(const NumberLine& line, const std::optional<Element>& element) {
  if (!element) return std::nullopt;
  const double ulps = element->status == Element::Status::special ? HUGE_VAL : ulps_of(*element);
  return Point{
      line.value(element->position), element->got, element->exact, element->allowed, ulps, element->share()};
}

std::vector<InputRange> ranges_of(const Trial& trial, const std::vector<Cell>& cells) {
  return Gatherer(trial, cells).ranges();
}

}  // namespace opcheck::exhaustive
