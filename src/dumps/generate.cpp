// Tensors made from their statistics.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/errors.hpp"
#include "dumps/generate_fit.hpp"
#include "dumps/generate_random.hpp"
#include "dumps/statistics.hpp"

namespace opcheck {
namespace {

std::optional<double> if_finite(std::optional<double> value) {
  return value && std::isfinite(*value) ? value : std::nullopt;
}

Tensor allocated(const Statistics& statistics) {
  constexpr Index kMostElements = Index{1} << 32;
  if (element_count(statistics.shape) > kMostElements)
    decline("an input of more than {} elements is not generated", kMostElements);
  return Tensor::zeros(statistics.dtype, statistics.shape);
}

class Generator {
 public:
  Generator(const Statistics& statistics, std::uint64_t seed)
      : recorded_(statistics),
        dtype_(statistics.dtype),
        tensor_(allocated(statistics)),
        count_(tensor_.size()),
        random_(seed),
        // Without a range, as for fp8, any ordinary values will do.
        min_(statistics.min.value_or(is_float(dtype_) ? -4 : 0)),
        max_(statistics.max.value_or(is_float(dtype_) ? 4 : 1)) {
    if (std::isnan(min_) || std::isnan(max_))
      nothing_to_check("an input held NaN, so its statistics say nothing of its values");
    if (min_ > max_ || (!is_float(dtype_) && !std::isfinite(max_ - min_)))
      nothing_to_check("an input's recorded Min and Max fit no tensor");
    if (!holds(DType::fp64, dtype_)) {
      // The largest 64-bit integers round up to a double that is beyond them.
      max_ = std::min(max_, std::nextafter(format_of(dtype_).max, 0.0));
      min_ = std::min(min_, max_);
    }
  }

  Tensor values() {
    if (count_ == 0) return tensor_;
    if (min_ == max_ || count_ == 1) {
      for (Index i = 0; i < count_; ++i) set(i, max_);
    } else if (const std::optional<double> share = masked_share()) {
      masked(*share);
    } else if (std::isinf(min_) || std::isinf(max_)) {
      const double low = std::isinf(min_) ? std::min(-1.0, 2 * max_) : min_;
      bell(low, std::isinf(max_) ? std::max(1.0, 2 * low) : max_, std::nullopt, std::nullopt);
      place_extremes();
    } else if (!is_float(dtype_) && !if_finite(recorded_.mean)) {
      uniform_integers(min_);
      place_extremes();
    } else {
      bell(min_, max_, if_finite(recorded_.mean), recorded_.norm);
      place_extremes();
    }
    // True means "attend" in a mask, and a row with nothing to attend to has no softmax.
    if (dtype_ == DType::boolean && min_ < max_ && tensor_.extent(-1) > 1) {
      for (Index i = 0; i < count_; i += tensor_.extent(-1)) set(i, 1);
      set(count_ - 1, 0);
    }
    return tensor_;
  }

  Tensor labels() {
    constexpr Index kOneIgnoredIn = 8;
    if (is_float(dtype_) || min_ >= 0 || max_ < 0 || count_ < 2) return values();
    uniform_integers(0);
    for (Index i = 0; i < count_; ++i) {
      if (random_.below(kOneIgnoredIn) == 0) set(i, min_);
    }
    place_extremes();
    return tensor_;
  }

 private:
  void set(Index position, double value) {
    write_element(dtype_, tensor_.writable_data() + position * size_of(dtype_), value);
  }

  /// Positions are settled by the seed alone, so that bell() can leave them out of its sums.
  [[nodiscard]] Index place_of_min() const { return static_cast<Index>(places_ % count_); }
  [[nodiscard]] Index place_of_max() const { return (place_of_min() + (count_ + 1) / 2) % count_; }

  void place_extremes() {
    set(place_of_min(), min_);
    set(place_of_max(), max_);
  }

  void uniform_integers(double low) {
    const auto choices = static_cast<Index>(std::min(max_ - low, 0x1p53)) + 1;
    for (Index i = 0; i < count_; ++i) set(i, low + static_cast<double>(random_.below(choices)));
  }

  /// For an additive mask, or scores with one added: the share of the elements that hold the mask's value.
  [[nodiscard]] std::optional<double> masked_share() const {
    constexpr double kMaskValue = -9984;  // -10000, the mildest in use, in bf16
    if (!is_float(dtype_) || min_ > kMaskValue || !(std::abs(max_) < -min_ / 100)) return std::nullopt;
    const auto mean = if_finite(recorded_.mean);
    const auto norm = if_finite(recorded_.norm);
    if (std::isinf(min_) || (!mean && !norm)) return 0.5;
    const double by_norm = norm ? *norm / min_ * (*norm / min_) / static_cast<double>(count_) : 0;
    if (!mean) return by_norm;
    const double by_mean = *mean / min_;
    return !norm || std::abs(by_norm - by_mean) < 0.03 * by_mean ? std::optional(by_mean) : std::nullopt;
  }

  /// The first of each row stays open, since a row that is all masked has no softmax.
  void masked(double share) {
    if (max_ != 0) {
      bell(max_ - 2 * std::abs(max_), max_, std::nullopt, std::nullopt);
      for (const Index place : {place_of_min(), place_of_max()}) set(place, max_);
    }
    const Index row = tensor_.extent(-1) > 1 ? tensor_.extent(-1) : count_;
    Index candidates = count_ - count_ / row;
    Index wanted =
        std::max<Index>(std::llround(std::clamp(share, 0.0, 1.0) * static_cast<double>(count_)), 1);
    for (Index i = 0; i < count_; ++i) {
      if (i % row == 0 || random_.below(candidates--) >= wanted) continue;
      set(i, min_);
      --wanted;
    }
    set(0, max_);
  }

  /// The mean and variance, on a scale where low is 0 and high is 1, that are left to the elements other than
  /// the two extremes. All arguments are in units of the larger extreme, so that no square overflows.
  [[nodiscard]] std::pair<double, double> inner_moments(double low, double high, std::optional<double> mean,
                                                        std::optional<double> norm, double unit) const {
    const auto all = static_cast<double>(count_);
    const double width = high - low;
    const double centre =
        mean ? std::clamp((*mean * all - low - high) / (all - 2), low, high) : (low + high) / 2;
    const auto variance_at = [&](double length) {
      return (length * length - low * low - high * high) / (all - 2) - centre * centre;
    };
    const double usual = width * width / 49;
    double variance = usual;
    if (if_finite(norm)) {
      // A spread far below the mean is lost in the rounding of the norm.
      const double lost = is_float(dtype_) ? ulp(dtype_, 1) * centre * centre / 4 : 0;
      variance = std::max(variance_at(*norm), std::min(usual, lost));
    } else if (norm && dtype_ == DType::fp16) {
      // A norm that overflowed is known to be beyond the largest fp16.
      variance = std::max(usual, variance_at(1.01 * format_of(dtype_).max / unit));
    }
    return {(centre - low) / width, variance / (width * width)};
  }

  /// Each element draws a level, and each level gets the value that gives the whole these moments.
  void bell(double low, double high, std::optional<double> mean, std::optional<double> norm) {
    if (count_ <= 2) return;
    const double unit = std::max(std::abs(low), std::abs(high));
    const auto in_units = [&](std::optional<double> x) { return x ? std::optional(*x / unit) : x; };
    const auto [centre, variance] =
        inner_moments(low / unit, high / unit, in_units(mean), in_units(norm), unit);

    std::vector<std::uint32_t> counts(Random::kLevels);
    Random again = random_;
    for (Index i = 0, first = place_of_min(), second = place_of_max(); i < count_; ++i)
      counts[random_.level()] += static_cast<int>(i != first && i != second);
    const auto z_of = [](int level) { return 2.0 * level / Random::kLevels - 1; };
    std::vector<Level> levels;
    for (int level = 0; level < Random::kLevels; ++level) {
      if (counts[level] > 0) levels.push_back({z_of(level), static_cast<double>(counts[level])});
    }
    const Ramp ramp = fit_ramp(levels, centre, variance);

    std::vector<std::uint64_t> encoded(Random::kLevels);
    for (int level = 0; level < Random::kLevels; ++level) {
      if (counts[level] == 0) continue;
      const double t = ramp(z_of(level));
      const double value = std::clamp(low * (1 - t) + high * t, low, high);
      write_element(dtype_, &encoded[level], is_float(dtype_) ? value : std::rint(value));
    }
    for (Index i = 0, bytes = size_of(dtype_); i < count_; ++i)
      std::memcpy(tensor_.writable_data() + i * bytes, &encoded[again.level()], bytes);
  }

  const Statistics& recorded_;
  DType dtype_;
  Tensor tensor_;
  Index count_;
  Random random_;
  std::uint64_t places_ = random_.next();
  double min_;
  double max_;
};

}  // namespace

Tensor generate(const Statistics& statistics, std::uint64_t seed) {
  return Generator(statistics, seed).values();
}

Tensor generate_labels(const Statistics& statistics, std::uint64_t seed) {
  return Generator(statistics, seed).labels();
}

}  // namespace opcheck
