#include "judge/diagnosis/match.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace opcheck {
namespace {

/// Stands for the distance between a finite value and one that is not.
constexpr double kFarthest = 1e12;

/// How far `value` is from `target`, in units of the element's budget.
double distance(const Element& element, double value, double target) {
  if (value == target || (std::isnan(value) && std::isnan(target))) return 0;
  const double share = std::abs(value - target) / std::max(element.allowed, element.ulp / 2);
  return share < kFarthest ? share : kFarthest;
}

/// The budget follows the exact value. A violation of quite another size needs one that follows itself.
Element at_own_scale(Element element, DType dtype) {
  constexpr double kFarSmaller = 8;
  const double ratio = std::abs(element.got / element.exact);
  if (!element.violates() || !std::isfinite(element.got) || !(ratio > 2 || ratio < 1 / kFarSmaller))
    return element;
  element.ulp = ulp(dtype, element.got);
  element.allowed = std::max(element.allowed * std::min(kFarSmaller * ratio, 1.0), 2 * element.ulp);
  return element;
}

/// How well predictions reproduce the first so many outputs of a sample.
struct Fit {
  Fit(const Sample& sample, const std::vector<double>& predictions) {
    // A wrong formula has rounding errors of its own, which the right one's budget does not cover.
    constexpr double kSlack = 0.02;
    constexpr double kMostSlack = 30;
    for (std::size_t i = 0; i < predictions.size(); ++i) {
      const Element& element = sample.elements()[i];
      if (element.status == Element::Status::unprovable) continue;
      const double predicted = round_to(sample.dtype(), predictions[i]);
      const double exact = round_to(sample.dtype(), element.exact);
      const double left = distance(at_own_scale(element, sample.dtype()), predicted, element.got);
      const double found = distance(element, exact, element.got);
      const bool missed = left > 1 + (found < kFarthest ? std::min(kSlack * found, kMostSlack) : 0) ||
                          (element.violates() && distance(element, predicted, element.got) >= found);
      if (element.violates() && !missed) surprise += std::log2(2 * found / std::max(left, 1.0));
      ++count;
      rounded_hits += !missed && std::isfinite(predicted) && predicted != 0 && predicted != exact ? 1 : 0;
      violations += element.violates() ? 1 : 0;
      misses += missed ? 1 : 0;
      beyond += left > 1 ? 1 : 0;
      identical += left == 0 ? 1 : 0;
      before += found * found;
      after += left * left;
      if (i == sample.worst()) explains_worst = !missed;
      if (left > 0 && left < kFarthest)
        ulps = std::max(ulps, std::abs(predicted - element.got) / ulp(sample.dtype(), element.got));
    }
  }

  [[nodiscard]] bool promising() const { return explains_worst && misses <= violations / 2; }
  [[nodiscard]] bool holds() const {
    // Among a hundred hypotheses, one will hit a few nearby values by chance.
    constexpr double kLeastSurprise = 10;
    return explains_worst && misses <= violations / 10 && beyond <= count / 2 && after <= before / 9 &&
           surprise >= kLeastSurprise;
  }

  /// A row's statistics are few numbers, which some format or other gives roughly by chance.
  [[nodiscard]] bool shows_format() const {
    return rounded_hits > 0 && (beyond <= count / 100 || identical >= count / 2);
  }

  /// No rival could do notably better.
  [[nodiscard]] bool conclusive() const {
    return beyond == 0 && (identical >= 0.98 * count || after <= before / 1e3);
  }

  [[nodiscard]] std::string evidence() const {
    constexpr double kFewUlps = 16;
    if (identical == count) return fmt::format("that gives all {} sampled elements bit for bit", count);
    if (beyond == 0 && ulps <= kFewUlps)
      return fmt::format("that gives all {} sampled elements to {:.0f} ULP", count, std::ceil(ulps));
    if (beyond == 0) return fmt::format("that gives all {} sampled elements to within the budget", count);
    return fmt::format("that gives {} of {} sampled elements to within the budget", count - beyond, count);
  }

  Index count = 0;
  Index violations = 0;
  Index misses = 0;  ///< Elements that the hypothesis does not explain
  Index beyond = 0;  ///< Those that would be beyond the budget even if it were the right formula
  Index identical = 0;
  Index rounded_hits = 0;  ///< Explained by a value that is neither the exact result, 0, NaN nor infinite
  double before = 0;       ///< The sum of squared distances from the exact result
  double after = 0;        ///< And from the predictions
  double surprise = 0;     ///< In bits, of hitting the explained violations by chance
  double ulps = 0;
  bool explains_worst = false;
};

/// Sets of a sample's elements.
using Groups = std::vector<std::vector<std::size_t>>;

Groups by_box(const Sample& sample) {
  Groups groups;
  for (std::size_t box = 0; box + 1 < sample.starts().size(); ++box) {
    groups.emplace_back(sample.starts()[box + 1] - sample.starts()[box]);
    std::iota(groups.back().begin(), groups.back().end(), sample.starts()[box]);
  }
  return groups;
}

/// The thirds with the smallest and with the largest exact results.
Groups by_magnitude(const Sample& sample) {
  std::vector<std::size_t> order(sample.elements().size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](std::size_t i) { return std::fmax(std::abs(sample.elements()[i].exact), 0); });
  const auto third = std::ssize(order) / 3;
  return {{order.begin(), order.begin() + third}, {order.end() - third, order.end()}};
}

/// The logarithm of the factor between the predicted errors' size and the outputs', on average over groups.
double size_gap(const Sample& sample, const std::vector<double>& predictions, const Groups& groups) {
  constexpr double kLeast = 0.25;  // What the final rounding leaves anyway
  constexpr double kMost = 1e3;
  double gap = 0;
  for (const std::vector<std::size_t>& group : groups) {
    double total = 0;
    for (const std::size_t i : group) {
      const Element& element = sample.elements()[i];
      const auto size = [&](double value) {
        return std::clamp(distance(element, value, element.exact), kLeast, kMost);
      };
      total += std::log(size(predictions[i]) / size(element.got));
    }
    gap += std::abs(total) / static_cast<double>(group.size() * groups.size());
  }
  return gap;
}

}  // namespace

std::optional<Diagnosis> match_values(Sample& sample, const Hypotheses& hypotheses) {
  // Of two that fit alike, the earlier is the likelier.
  constexpr double kNotablyBetter = 0.5;
  std::optional<Diagnosis> best;
  double least = 0;
  for (const Hypothesis& hypothesis : hypotheses) {
    if (sample.exhausted()) break;
    const std::vector<double> predictions =
        sample.predict(hypothesis.model, [&](const std::vector<double>& first) {
          return first.size() > sample.starts()[1] || Fit(sample, first).promising();
        });
    const Fit fit(sample, predictions);
    if (!fit.holds() || (hypothesis.foreign && !fit.shows_format())) continue;
    // A term that rounding absorbs looks as if it were left out. The formula is blamed only if it fits
    // better.
    const bool clears_formula = best && best->cause == "formula" && !hypothesis.diagnosis.verdict;
    if (best && (clears_formula ? fit.after > least : fit.after >= kNotablyBetter * least)) continue;
    if (hypothesis.control && Fit(sample, sample.predict(hypothesis.control)).holds()) continue;
    Diagnosis diagnosis = hypothesis.diagnosis;
    diagnosis.evidence = fit.evidence();
    // A deliberate mode excuses only what it explains in full.
    if (diagnosis.verdict == Verdict::warn && fit.beyond > 0) diagnosis.verdict.reset();
    if (diagnosis.cause.ends_with("-precision") && sample.overflowed() &&
        is_garbage(sample.elements()[sample.worst()])) {
      diagnosis.cause = "overflow";
      diagnosis.claim += ", whose range is too small";
    }
    best = std::move(diagnosis);
    least = fit.after;
    if (fit.conclusive() && best->cause != "formula") break;
  }
  return best;
}

std::optional<Diagnosis> match_sizes(Sample& sample, const Hypotheses& hypotheses) {
  // Lost precision shows in many elements.
  constexpr std::size_t kLeastShare = 10;
  constexpr std::size_t kFewest = 8;
  constexpr double kFarAbove = 3;
  if (sample.violations() < std::max(kFewest, sample.elements().size() / kLeastShare)) return std::nullopt;
  const Element& worst = sample.elements()[sample.worst()];
  const Groups boxes = by_box(sample);
  const Groups magnitudes = by_magnitude(sample);

  std::optional<Diagnosis> best;
  double least = 1;
  std::set<std::string> causes;
  for (const Hypothesis& hypothesis : hypotheses) {
    if (hypothesis.latitude == 0 || sample.exhausted()) continue;
    std::vector<double> predictions = sample.predict(hypothesis.model);
    std::size_t violations = 0;
    double largest = 0;
    for (std::size_t i = 0; i < predictions.size(); ++i) {
      predictions[i] = round_to(sample.dtype(), predictions[i]);
      const double error = distance(sample.elements()[i], predictions[i], sample.elements()[i].exact);
      violations += error > 1 ? 1 : 0;
      largest = std::max(largest, error);
    }
    if (sample.overflowed() || 2 * violations < sample.violations() ||
        distance(worst, worst.got, worst.exact) > kFarAbove * hypothesis.latitude * largest)
      continue;
    // Noise of another origin may have the right size, but seldom for both small and large results.
    const double gap =
        std::max(size_gap(sample, predictions, boxes), size_gap(sample, predictions, magnitudes));
    if (gap < std::log(hypothesis.latitude)) causes.insert(hypothesis.diagnosis.cause);
    if (gap / std::log(hypothesis.latitude) >= least) continue;
    least = gap / std::log(hypothesis.latitude);
    Diagnosis diagnosis = hypothesis.diagnosis;
    diagnosis.claim = fmt::format("probably {}", diagnosis.claim);
    diagnosis.verdict.reset();  // A likeness in size excuses nothing
    diagnosis.evidence = fmt::format(
        "that gives errors of the same size within a factor of {:.1f}, but other bits, so the order may "
        "differ",
        std::exp(gap));
    best = std::move(diagnosis);
  }
  // Size cannot choose between two causes.
  return causes.size() == 1 ? best : std::nullopt;
}

}  // namespace opcheck
