#include "judge/diagnosis/match.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "judge/diagnosis/fit.hpp"

namespace opcheck {
namespace {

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

/// Whether errors grow with the results as the predicted ones do. A sum that is rounded as it goes is
/// rounded more coarsely where it gets large, while lost terms and inexact factors leave the same error
/// everywhere.
bool grows_alike(const Sample& sample, const std::vector<double>& predictions, const Groups& magnitudes) {
  constexpr double kNoticeable = 0.25;
  const auto growth = [&](const auto& value_at) {
    std::vector<double> squares;
    for (const std::vector<std::size_t>& group : magnitudes) {
      double total = 0;
      for (const std::size_t i : group)
        total += std::fmin(std::pow(value_at(i) - sample.elements()[i].exact, 2), 1e300);
      squares.push_back(total);
    }
    return std::log(squares[1] / squares[0]) / 2;
  };
  const double predicted = growth([&](std::size_t i) { return predictions[i]; });
  const double found = growth([&](std::size_t i) { return sample.elements()[i].got; });
  return found > std::max(predicted / 2, predicted > kNoticeable ? kNoticeable : -kNoticeable);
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
    if (hypothesis.diagnosis.cause == "accumulator-precision" &&
        !grows_alike(sample, predictions, magnitudes))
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
