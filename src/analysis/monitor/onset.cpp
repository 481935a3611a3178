// A strict test raises the alarm; a lenient one then follows it back to where it began.
// docs/monitor.md states the rule.

#include "analysis/monitor/onset.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/median.hpp"

namespace opcheck::monitor {
namespace {

constexpr std::size_t kWindow = 50;
constexpr double kRunaway = 100;

/// A jump exceeds the window's highest size by `factor`, and by `deviations` of its usual change.
struct Test {
  double factor;
  double deviations;
};

bool is_weight(Kind kind) { return kind == Kind::parameter || kind == Kind::updated_parameter; }

bool is_gradient(Kind kind) {
  return kind == Kind::activation_gradient || kind == Kind::gradient || kind == Kind::reduced_gradient;
}

/// A track's sizes above zero, as logarithms.
class Curve {
 public:
  Curve(const Track& track, const std::vector<int>& skipped, double typical) : kind_(track.kind) {
    // A second moment is compared by its root.
    const bool is_square =
        kind_ == Kind::optimizer_state && (track.name.ends_with("_sq") || track.name.ends_with("square_avg"));
    bool from_zero = kind_ == Kind::optimizer_state;
    for (const Sample& sample : track.samples) {
      if (sample.special != Special::none || std::ranges::binary_search(skipped, sample.step)) continue;
      from_zero = from_zero || (sample.size == 0 && levels_.empty());
      if (sample.size == 0) continue;
      samples_.push_back(&sample);
      levels_.push_back(std::log(sample.size) / (is_square ? 2 : 1));
      highs_.push_back(std::max(levels_.back(), highs_.empty() ? -HUGE_VAL : highs_.back()));
    }
    warm_up_ = from_zero ? 8 : 1;
    floor_ = std::log(typical * (is_weight(kind_) ? 0.1 : 0.01));
  }

  [[nodiscard]] bool can_be_judged() const { return levels_.size() > warm_up_; }

  /// Where the first alarm from step `from` on began to build up.
  [[nodiscard]] const Sample* first_alarm(int from) const {
    for (std::size_t i = std::max(warm_up_, index_of(from)); i < levels_.size(); ++i) {
      if (levels_[i] < floor_) continue;
      const std::size_t start =
          std::max(runaway_start(i).value_or(is_spike(i) ? i : SIZE_MAX), index_of(from));
      if (start <= i) return samples_[start];
    }
    return nullptr;
  }

  /// Gradients are too noisy for a small jump to show that the trouble began a step earlier.
  [[nodiscard]] bool is_raised(int step, bool in_step_of_alarm) const {
    const std::size_t i = index_of(step);
    if (i == levels_.size() || samples_[i]->step != step || i < warm_up_ || levels_[i] < floor_) return false;
    return jumps(i, {is_weight(kind_) ? 1.1 : in_step_of_alarm ? 1.5 : 2.5, 2});
  }

 private:
  [[nodiscard]] std::size_t index_of(int step) const {
    return std::ranges::lower_bound(samples_, step, {}, &Sample::step) - samples_.begin();
  }

  /// The fewer steps came before, the less they say of what is usual.
  [[nodiscard]] bool jumps(std::size_t i, Test test) const {
    const double least = std::log(test.factor * (1 + 8.0 / static_cast<double>(i)));
    if (levels_[i] - levels_[i - 1] < least) return false;
    const std::size_t begin = i - std::min(i, kWindow);
    double high = levels_[begin], squares = 0;
    for (std::size_t j = begin + 1; j < i; ++j) {
      high = std::max(high, levels_[j]);
      squares += std::pow(levels_[j] - levels_[j - 1], 2);
    }
    const double change = std::sqrt(squares / static_cast<double>(i - begin));
    return levels_[i] - high > least + test.deviations * change;
  }

  /// As the loss falls, a hard batch gives gradients far above the recent ones, though not above the first.
  [[nodiscard]] bool is_spike(std::size_t i) const {
    if (levels_[i] - levels_[i - 1] < std::log(2)) return false;
    const bool is_record = levels_[i] > highs_[i - 1] + std::log(2);
    return jumps(i, is_record ? Test{is_weight(kind_) ? 2.5 : 4, 3} : Test{10, 6});
  }

  /// Growth that is too gradual for a jump. It looks back at most half of the way, over which what grows
  /// from zero like a power of the step gains a small factor only.
  [[nodiscard]] std::optional<std::size_t> runaway_start(std::size_t i) const {
    for (const std::size_t lag : {1000, 100, 10, 2}) {
      if (i < 2 * lag + warm_up_ || levels_[i] < highs_[i - lag] + std::log(kRunaway)) continue;
      std::size_t start = i;
      while (levels_[start - 1] > highs_[i - lag] + std::log(2)) --start;
      // It may have been climbing already, unless it jumped from there.
      while (start > warm_up_ && levels_[start - 1] > highs_[start - 2] + std::log(2)) --start;
      return start;
    }
    return std::nullopt;
  }

  Kind kind_;
  std::vector<const Sample*> samples_;
  std::vector<double> levels_;
  std::vector<double> highs_;  ///< The highest level so far
  std::size_t warm_up_;
  double floor_;  ///< Below it a tensor is too small to matter, as is a gradient that is only rounding noise
};

/// The median over the window that ends at `end`.
std::optional<double> usual_size(const Track& track, const Sample* end) {
  std::vector<double> sizes;
  for (const Sample* sample = end; sample != track.samples.data() && sizes.size() < kWindow;) {
    if ((--sample)->special == Special::none) sizes.push_back(sample->size);
  }
  return sizes.empty() ? std::nullopt : std::optional(median(sizes));
}

/// Loss scaling overflows now and then by design: nothing but gradients does, and a later step is sound.
std::vector<int> skipped_steps(const History& history) {
  std::set<int> in_gradients, elsewhere;
  int last_gradient = -1;
  for (const Track& track : history.tracks) {
    if (is_gradient(track.kind)) last_gradient = std::max(last_gradient, track.samples.back().step);
    for (const Sample& sample : track.samples) {
      if (sample.is_broken() && track.kind != Kind::collective)
        (is_gradient(track.kind) ? in_gradients : elsewhere).insert(sample.step);
    }
  }
  int last_sound = -1;
  for (const int step : history.steps) {
    if (elsewhere.contains(step) || step > last_gradient) break;
    if (!in_gradients.contains(step)) last_sound = step;
  }
  return history.has_fp16 ? std::vector(in_gradients.begin(), in_gradients.lower_bound(last_sound))
                          : std::vector<int>();
}

/// -inf in an activation is a mask, unless it is new after this many steps.
bool is_new_infinity(const Track& track, const Sample& sample, std::ptrdiff_t least_steps) {
  if (sample.special != Special::negative_infinity || &sample - track.samples.data() < least_steps)
    return false;
  return std::all_of(track.samples.data(), &sample,
                     [](const Sample& s) { return s.special == Special::none; });
}

void keep_earlier(std::optional<Point>& kept, const Point& point) {
  const auto key = [](const Point& p) {
    // Where several ranks meet it at the same place, it is largest where it began.
    return std::tuple(p.sample->step, p.sample->order, !p.sample->is_broken(), -p.sample->size,
                      p.track->rank);
  };
  if (!kept || key(point) < key(*kept)) kept = point;
}

class Search {
 public:
  Search(const History& history, int from) : history_(history), from_(from) {
    verdicts_.skipped_steps = skipped_steps(history);
    std::map<Kind, std::vector<double>> sizes;
    for (const Track& track : history.tracks) {
      const Sample* end = track.samples.data() + std::min(track.samples.size() / 2 + 1, kWindow);
      if (const auto size = usual_size(track, end); size > 0) sizes[track.kind].push_back(*size);
    }
    for (const auto& [kind, each] : sizes) typical_[kind] = median(each);
  }

  Verdicts run() {
    for (const Track& track : history_.tracks) find_alarms(track);
    if (!verdicts_.first) return verdicts_;
    follow_back();
    verdicts_.usual = usual_size(*verdicts_.first->track, verdicts_.first->sample);
    return verdicts_;
  }

 private:
  Curve curve_of(const Track& track) { return {track, verdicts_.skipped_steps, typical_[track.kind]}; }

  void find_alarms(const Track& track) {
    constexpr std::ptrdiff_t kStepsWithoutMask = 20;
    const auto broken = std::ranges::find_if(track.samples, [&](const Sample& sample) {
      return (sample.is_broken() || is_new_infinity(track, sample, kStepsWithoutMask)) &&
             sample.step >= from_ && !std::ranges::binary_search(verdicts_.skipped_steps, sample.step);
    });
    if (broken != track.samples.end()) {
      keep_earlier(verdicts_.first_nan, {&track, &*broken});
      keep_earlier(verdicts_.first, {&track, &*broken});
    }
    const Curve curve = curve_of(track);
    verdicts_.judged += curve.can_be_judged();
    if (const Sample* sample = curve.first_alarm(from_)) keep_earlier(verdicts_.first, {&track, sample});
  }

  /// Moves the finding to the earliest raised tensor, over a run of steps that each have one.
  void follow_back() {
    const int alarm = verdicts_.first->sample->step;
    std::vector<int> steps;
    for (auto it = std::ranges::upper_bound(history_.steps, alarm);
         it != history_.steps.begin() && steps.size() < kWindow;) {
      if (*--it >= from_) steps.push_back(*it);
    }
    std::vector<std::vector<Point>> raised(steps.size());
    for (const Track& track : history_.tracks) {
      const Curve curve = curve_of(track);
      for (std::size_t i = 0; i < steps.size(); ++i) {
        const Sample* sample = track.at(steps[i]);
        if (sample == nullptr) continue;
        if ((i == 0 && (sample->is_broken() || is_new_infinity(track, *sample, 1))) ||
            curve.is_raised(steps[i], i == 0))
          raised[i].push_back({&track, sample});
      }
    }
    for (std::size_t i = 0; i < steps.size() && (i == 0 || !raised[i].empty()); ++i) {
      for (const Point& point : raised[i]) keep_earlier(verdicts_.first, point);
      verdicts_.echoes =
          std::ranges::count_if(raised[i], [&](const Point& p) { return p.track != verdicts_.first->track; });
    }
  }

  const History& history_;
  int from_;
  std::map<Kind, double> typical_;
  Verdicts verdicts_;
};

}  // namespace

Verdicts find_onset(const History& history, int from) { return Search(history, from).run(); }

}  // namespace opcheck::monitor
