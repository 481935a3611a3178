#include "analysis/advise/assess.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "dumps/traits.hpp"

namespace opcheck::advise {
namespace {

std::string label_of(const Value& value) {
  if (!value.tensor->parameter.empty()) return fmt::format("the weight {}", value.tensor->parameter);
  if (!value.is_output) return fmt::format("its input '{}'", value.tensor->name);
  const bool is_first = value.tensor->name == "output.0";
  return is_first ? "its output" : fmt::format("its '{}'", value.tensor->name);
}

/// The least power of two that brings the cost of underflow well within the tolerance.
double wanted_scale(const Range& range, const Target& target) {
  double scale = 1;
  while (scale < 0x1p200 && range.underflow(scaled_format(target.dtype, scale)).cost > target.tolerance / 2)
    scale *= 2;
  return scale;
}

class Assessment {
 public:
  Assessment(const Site& site, const Target& target)
      : site_(site), call_(*site.call), traits_(traits_of(call_)), target_(target) {
    advice.id = call_.id;
    advice.op = call_.op_name;
    advice.name = call_.dump_name;
    advice.backward = call_.backward;
    advice.origin = call_.origin;
  }

  CallAdvice advice;

  /// False if there is nothing to lower.
  bool read(Ranges& ranges) {
    if (call_.obstacle && call_.obstacle->verdict == Verdict::error) reject("{}", call_.obstacle->message);
    for (const TracedTensor& output : call_.traced_outputs) {
      if (auto range = ranges.of(output))
        values_.push_back({&output, std::move(*range), true, site_.yields_gradients});
    }
    for (std::size_t i = 0; i < call_.traced_inputs.size(); ++i) {
      if (auto range = ranges.of(call_.traced_inputs[i]))
        values_.push_back({&call_.traced_inputs[i], std::move(*range), false, site_.gradient_inputs[i]});
    }
    if (!call_.unreadable.empty()) decline("{}", call_.unreadable[0]);
    if (call_.traced_inputs.empty() && call_.traced_outputs.empty() && call_.obstacle)
      decline("{}", call_.obstacle->message);
    advice.from_values = std::ranges::all_of(values_, [](const Value& v) { return v.range.from_values; });
    return !values_.empty();
  }

  void judge(ThreadPool& pool) {
    require_wide_and_finite();
    const std::optional<Obstacle> obstacle = attempt([&] { try_formula(pool); });
    if (obstacle && obstacle->verdict == Verdict::error && !call_.from_module && advice.from_values)
      reject("{}", obstacle->message);
    if (target_.factors_only() && !traits_.has(Trait::product)) return leave_wide();
    measure_ranges();
    if (judge_ranges(obstacle.has_value()) || judge_purpose()) return;
    if (obstacle) decline("its tensors fit, but its arithmetic is not known: {}", obstacle->message);
    if (advice.error > target_.tolerance) return blame_inputs();
    if (call_.traced_outputs.empty()) decline("its outputs are not recorded");
    judge_inside();
  }

 private:
  void keep(Cause cause, std::string reason, Precision precision = Precision::fp32) {
    advice.precision = precision;
    advice.cause = cause;
    advice.reason = std::move(reason);
  }

  /// The trial has shown whether it could bear the error of an fp8 product before it.
  void leave_wide() {
    advice.needs_exact_inputs = advice.error > target_.tolerance || makes_integers();
    advice.error = advice.narrow_error = std::nullopt;
    keep(Cause::no_kernel,
         fmt::format(
             "{} is for the factors of matrix products",
             target_.blocks == nullptr && format_of(target_.dtype).bits == 8 ? "fp8" : target_.name()));
  }

  void require_wide_and_finite() {
    for (const Value& value : values_) {
      advice.is_narrow = format_of(value.range.dtype).bits <= format_of(target_.dtype).bits;
      if (advice.is_narrow) decline("it already runs in {}", name(value.range.dtype));
    }
    for (const Value& value : values_) {
      if (!value.range.is_finite)
        decline("{} already holds NaN or infinity; `opcheck overflow` finds the source", label_of(value));
    }
  }

  void measure_ranges() {
    for (const Value& value : values_) {
      const Range& range = value.range;
      if (value.is_output ? target_.factors_only()
                          : !is_lowered(target_, call_, value.tensor->name, range.shape))
        continue;
      // -∞ is a value of the narrower type too, so a finite mask is the one to tell of.
      if (range.mask != 0 && (advice.mask == 0 || std::isinf(advice.mask))) advice.mask = range.mask;
      const Format format = format_for(target_, range, value.is_gradient);
      const double room = target_.scaled ? HUGE_VAL : format.max / range.largest;
      if (target_.scaled ? range.largest > advice.largest : room < advice.headroom.value_or(HUGE_VAL)) {
        if (!target_.scaled) advice.headroom = room;
        advice.largest = range.largest * (value.is_gradient ? target_.loss_scale : 1);
        advice.largest_in = label_of(value);
      }
      // What a block's scale flushes depends on its neighbours, so only the trial shows that.
      if (target_.blocks != nullptr) continue;
      const Underflow underflow = range.underflow(format);
      if (advice.underflow_in.empty() || underflow.cost > advice.underflow.cost) {
        advice.underflow = underflow;
        advice.underflow_in = label_of(value);
      }
      if (!value.is_output && underflow.flushed > 0) flushed_input_ = label_of(value);
      if (value.is_output || range.is_per_row()) sure_underflow_ = std::max(sure_underflow_, underflow.cost);
      if (value.is_gradient && !target_.scaled) {
        advice.largest_gradient = std::max(advice.largest_gradient, range.largest);
        advice.wanted_scale = std::max(advice.wanted_scale, wanted_scale(range, target_));
      }
      const bool exponentiates = traits_.has(Trait::softmax) && !traits_.has(Trait::attention);
      if (exponentiates && !call_.backward && !value.is_output && range.highest > std::log(format.max))
        advice.needs_shifted_exp = true;
    }
  }

  void try_formula(ThreadPool& pool) {
    if (call_.obstacle) decline("{}", call_.obstacle->message);
    const bool has_values = advice.from_values && !call_.has_unsaved_input();
    if (!has_values && target_.blocks != nullptr) decline("the scales of blocks need the tensors' values");
    trial_ = has_values ? emulate(call_, values_, target_, pool) : estimate(call_, values_, target_);
    if (has_values) advice.error = trial_.error;
    advice.from_values = has_values;
    advice.narrow_error = trial_.narrow_error;
    advice.terms = trial_.terms;
  }

  bool judge_ranges(bool lacks_formula) {
    const double room = advice.headroom.value_or(HUGE_VAL);
    if (room < target_.headroom) {
      keep(room < 1 ? Cause::overflow : Cause::headroom,
           fmt::format("{} reaches {:.3g}{}", advice.largest_in, advice.largest,
                       room < 1 ? "" : ", near the limit"));
      return true;
    }
    // An input may underflow at no cost to the result, but only a trial can show that.
    const bool is_tried = advice.from_values && !lacks_formula;
    if ((is_tried ? sure_underflow_ : advice.underflow.cost) <= target_.tolerance) return false;
    blame_underflow();
    return true;
  }

  [[nodiscard]] bool makes_integers() const {
    const auto is_integer = [](const TracedTensor& output) {
      const auto& listed = output.source.statistics;
      return listed && !is_float(listed->dtype) && listed->dtype != DType::boolean;
    };
    return traits_.has(Trait::rounds) ||
           (traits_.has(Trait::cast) && std::ranges::any_of(call_.traced_outputs, is_integer));
  }

  /// Some calls need their digits however small the error is beside the result's norm.
  bool judge_purpose() {
    const auto is_weight = [](const Value& v) { return v.is_output && !v.tensor->parameter.empty(); };
    if (std::ranges::any_of(values_, is_weight)) {
      keep(Cause::weight_update, "it updates a weight, and small steps would be lost");
    } else if (makes_integers()) {
      keep(Cause::integers, "it makes integers, which a rounding can move by 1");
      advice.needs_exact_inputs = true;
    }
    return advice.cause != Cause::none;
  }

  void blame_underflow() {
    const Underflow& underflow = advice.underflow;
    if (!underflow.flushed) {
      return keep(Cause::underflow, fmt::format("{} is so small that underflow costs about {}",
                                                advice.underflow_in, percent(underflow.cost)));
    }
    keep(Cause::underflow, fmt::format("{} of {} becomes 0 and {} subnormal", percent(*underflow.flushed),
                                       advice.underflow_in, percent(underflow.subnormal.value_or(0))));
  }

  void blame_inputs() {
    advice.needs_exact_inputs = true;
    const bool is_lost = std::isinf(trial_.error);
    if (advice.underflow.cost > target_.tolerance / 2) return blame_underflow();
    if (is_lost && !flushed_input_.empty())  // As in log(x), one element can be enough
      return keep(Cause::underflow,
                  fmt::format("part of {} becomes 0, and the result infinite", flushed_input_));
    keep(Cause::conditioning, is_lost ? "rounding its inputs makes the result infinite or NaN"
                                      : fmt::format("rounding its inputs costs {}", percent(trial_.error)));
  }

  void judge_inside() {
    const std::string_view inside = name(target_.narrow_inside());
    // Half the tolerance is too much already, where fp32 would more than halve the error.
    const double allowed = std::min(target_.tolerance, std::max(target_.tolerance / 2, 2 * trial_.error));
    if (!trial_.overflowing.empty()) {
      keep(Cause::overflow, fmt::format("{} overflows {}", trial_.overflowing, inside),
           Precision::fp32_inside);
    } else if (trial_.narrow_error > allowed) {
      keep(Cause::accumulation,
           trial_.terms > 1 ? fmt::format("a sum of {} terms", trial_.terms) : "its steps lose digits",
           Precision::fp32_inside);
    } else {
      advice.precision = Precision::safe;
    }
  }

  const Site& site_;
  const Call& call_;
  Traits traits_;
  const Target& target_;
  std::vector<Value> values_;  ///< Outputs first
  double sure_underflow_ = 0;  ///< The cost in those tensors for which no trial can excuse it
  std::string flushed_input_;
  Trial trial_;
};

}  // namespace

std::optional<CallAdvice> assess(const Site& site, const Target& target, Ranges& ranges, ThreadPool& pool) {
  Assessment assessment(site, target);
  bool has_floats = true;
  if (const auto obstacle = attempt([&] {
        has_floats = assessment.read(ranges);
        if (has_floats) assessment.judge(pool);
      })) {
    assessment.advice.reason = obstacle->message;
    assessment.advice.is_broken = obstacle->verdict == Verdict::error;
  }
  return has_floats ? std::optional(std::move(assessment.advice)) : std::nullopt;
}

}  // namespace opcheck::advise
