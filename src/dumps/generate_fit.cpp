#include "dumps/generate_fit.hpp"

#include <algorithm>
#include <cmath>

namespace opcheck {
namespace {

/// Gives the moments under any ramp in logarithmic time, from running sums of 1, z and z².
class Draws {
 public:
  explicit Draws(const std::vector<Level>& levels) : levels_(levels), sums_(1) {
    for (const auto& [z, count] : levels) {
      const Sums last = sums_.back();
      sums_.push_back({last.count + count, last.z + count * z, last.zz + count * z * z});
    }
  }

  /// The means of the values and of their squares.
  [[nodiscard]] std::pair<double, double> moments(const Ramp& ramp) const {
    const auto [a, b] = ramp;
    const Sums& low = below(-a / b);
    const Sums& high = below((1 - a) / b);
    const double total = sums_.back().count;
    const double ones = total - high.count;
    const Sums on{high.count - low.count, high.z - low.z, high.zz - low.zz};
    return {(ones + a * on.count + b * on.z) / total,
            (ones + a * a * on.count + 2 * a * b * on.z + b * b * on.zz) / total};
  }

  [[nodiscard]] Ramp with_mean(double slope, double mean) const {
    constexpr int kSteps = 56;
    double low = -slope;
    double high = 1 + slope;
    for (int step = 0; step < kSteps; ++step) {
      const double middle = (low + high) / 2;
      (moments({middle, slope}).first < mean ? low : high) = middle;
    }
    return {high, slope};
  }

 private:
  struct Sums {
    double count = 0;
    double z = 0;
    double zz = 0;
  };

  [[nodiscard]] const Sums& below(double z) const {
    return sums_[std::ranges::lower_bound(levels_, z, {}, &Level::z) - levels_.begin()];
  }

  const std::vector<Level>& levels_;
  std::vector<Sums> sums_;
};

}  // namespace

double Ramp::operator()(double z) const { return std::clamp(offset + slope * z, 0.0, 1.0); }

Ramp fit_ramp(const std::vector<Level>& levels, double mean, double variance) {
  constexpr int kSteps = 24;
  const Draws draws(levels);
  // At a fixed mean the variance grows with the slope. The steepest rises between neighbouring levels.
  double gentle = 1e-9;
  double steep = 1e5;
  for (int step = 0; step < kSteps; ++step) {
    const double slope = std::sqrt(gentle * steep);
    const auto [first, second] = draws.moments(draws.with_mean(slope, mean));
    (second - first * first < variance ? gentle : steep) = slope;
  }
  return draws.with_mean(steep, mean);
}

}  // namespace opcheck
