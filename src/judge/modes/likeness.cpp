#include "judge/modes/likeness.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace opcheck {
namespace {

/// A sampled element whose values are all finite.
struct ErrorPair {
  const Element* element;
  std::size_t box;
  double found;
  double predicted;

  /// What any sound kernel's own errors come to.
  [[nodiscard]] double least() const { return std::max(element->allowed / 16, element->ulp / 2); }
};

std::vector<ErrorPair> error_pairs(const Sample& sample, const std::vector<double>& predictions) {
  std::vector<ErrorPair> pairs;
  for (std::size_t i = 0, box = 0; i < predictions.size(); ++i) {
    if (i == sample.starts()[box + 1]) ++box;
    const Element& element = sample.elements()[i];
    const double predicted = round_to(sample.dtype(), predictions[i]) - element.exact;
    if (std::isfinite(predicted) && std::isfinite(element.got) && element.allowed > 0 &&
        std::isfinite(element.allowed))
      pairs.push_back({&element, box, element.got - element.exact, predicted});
  }
  return pairs;
}

}  // namespace

Likeness::Likeness(const Sample& sample, const std::vector<double>& predictions)
    : count(std::ssize(predictions)) {
  for (std::size_t i = 0; i < predictions.size(); ++i) {
    const double predicted = round_to(sample.dtype(), predictions[i]);
    const double got = sample.elements()[i].got;
    identical += predicted == got || (std::isnan(predicted) && std::isnan(got)) ? 1 : 0;
  }
  for (const ErrorPair& pair : error_pairs(sample, predictions)) {
    const double error = std::abs(round_to(sample.dtype(), pair.element->exact) - pair.element->got);
    if (!(error > 0)) continue;
    ++inexact;
    same_signs += pair.predicted * pair.found > 0 ? 1 : 0;
    const double left = std::abs(pair.predicted - pair.found);
    hits += left <= error / 4 ? 1 : 0;
    surprise += left <= error / 4
                    ? std::log2(2 * error / std::max(left, ulp(sample.dtype(), pair.element->got)))
                    : -1;
  }
}

bool Likeness::rules_out_chance() const {
  constexpr double kLeastBits = 12;
  return reproduces() && surprise >= kLeastBits;
}

std::string Likeness::evidence() const {
  if (identical == count) return fmt::format("that gives all {} sampled elements bit for bit", count);
  if (!reproduces()) return "that gives errors of this size, though not the same bits";
  return fmt::format("that gives {} of the {} sampled errors, and bounds all others", hits, inexact);
}

SizeLikeness::SizeLikeness(const Sample& sample, const std::vector<double>& predictions) {
  // Normal noise stays within 6 deviations, but a box's few values give its deviation only roughly.
  constexpr double kFurthest = 16;
  std::vector<ErrorPair> pairs = error_pairs(sample, predictions);
  count_ = std::ssize(pairs);
  double squares = 0;
  for (const ErrorPair& pair : pairs) squares += pair.element->exact * pair.element->exact;
  const auto weight = [squares](const ErrorPair& pair) {
    return squares > 0 ? pair.element->exact / squares : 0;
  };
  for (const ErrorPair& pair : pairs) {
    drift_ += weight(pair) * pair.found;
    model_drift_ += weight(pair) * pair.predicted;
  }

  std::vector<double> noise_of_box(sample.starts().size());
  double noise_in_budgets = 0;
  for (ErrorPair& pair : pairs) {
    pair.found = std::max(std::abs(pair.found - drift_ * pair.element->exact), pair.least());
    pair.predicted = std::max(std::abs(pair.predicted - model_drift_ * pair.element->exact), pair.least());
    excess_ += std::log(pair.found / pair.predicted);
    drift_deviation_ = std::hypot(drift_deviation_, weight(pair) * pair.predicted);
    const auto size = static_cast<double>(sample.starts()[pair.box + 1] - sample.starts()[pair.box]);
    noise_of_box[pair.box] = std::hypot(noise_of_box[pair.box], pair.predicted / std::sqrt(size));
    noise_in_budgets += std::log(pair.predicted / pair.element->allowed) / static_cast<double>(count_);
  }
  // The budget knows which elements are ill-conditioned, where one run of a model may be lucky.
  has_outlier_ = std::ranges::any_of(pairs, [&](const ErrorPair& pair) {
    const double by_budget = std::exp(noise_in_budgets) * pair.element->allowed;
    return pair.found > kFurthest * std::max({pair.predicted, noise_of_box[pair.box], by_budget});
  });
}

bool SizeLikeness::covers(double latitude) const {
  constexpr double kDeviations = 3;
  const auto n = static_cast<double>(count_);
  const double nearest_drift =
      std::clamp(drift_, std::min(latitude * model_drift_, 0.0), std::max(latitude * model_drift_, 0.0));
  return count_ > 0 && !has_outlier_ && excess_ <= std::log(latitude) * n + kDeviations * std::sqrt(n) &&
         std::abs(drift_ - nearest_drift) <= 2 * kDeviations * latitude * drift_deviation_;
}

}  // namespace opcheck
