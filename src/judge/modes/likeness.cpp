#include "judge/modes/likeness.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace opcheck {

Likeness::Likeness(const Sample& sample, const std::vector<double>& predictions) {
  // In budgets: what any sound kernel's own errors come to, and what no longer says anything of the size.
  constexpr double kUsual = 1.0 / 16;
  constexpr double kMost = 1e6;
  for (std::size_t i = 0; i < predictions.size(); ++i) {
    const Element& element = sample.elements()[i];
    const double predicted = round_to(sample.dtype(), predictions[i]);
    ++count;
    identical += predicted == element.got || (std::isnan(predicted) && std::isnan(element.got)) ? 1 : 0;
    if (!std::isfinite(element.exact) || !std::isfinite(element.got) || !(element.allowed > 0)) continue;
    const auto size = [&](double value) {
      return std::max({std::fmin(std::abs(value - element.exact), kMost * element.allowed),
                       kUsual * element.allowed, element.ulp / 2});
    };
    excess += std::log(size(element.got) / size(predicted));
    const double error = std::abs(round_to(sample.dtype(), element.exact) - element.got);
    if (!(error > 0)) continue;
    ++inexact;
    same_signs += (predicted - element.exact) * (element.got - element.exact) > 0 ? 1 : 0;
    const double left = std::abs(predicted - element.got);
    hits += left <= error / 4 ? 1 : 0;
    surprise +=
        left <= error / 4 ? std::log2(2 * error / std::max(left, ulp(sample.dtype(), element.got))) : -1;
  }
}

bool Likeness::rules_out_chance() const {
  constexpr double kLeastBits = 12;
  return reproduces() && surprise >= kLeastBits;
}

bool Likeness::covers_size(double latitude) const {
  // A few errors may be larger by chance.
  constexpr double kScatter = 3;
  const auto n = static_cast<double>(count);
  return count > 0 && excess <= std::log(latitude) * n + kScatter * std::sqrt(n);
}

std::string Likeness::evidence() const {
  if (identical == count) return fmt::format("that gives all {} sampled elements bit for bit", count);
  if (!reproduces()) return "that gives errors of this size, though not the same bits";
  return fmt::format("that gives {} of the {} sampled errors, and bounds all others", hits, inexact);
}

}  // namespace opcheck
