#include "runner/loss_effect.hpp"

#include <cmath>

#include "reference/value_reader.hpp"

namespace opcheck {
namespace {

double first_order_effect(const Tensor& gradient, const Tensor& got, const Tensor& exact) {
  ValueReader slopes(gradient);
  ValueReader outputs(got);
  ValueReader references(exact);
  double effect = 0;
  for (auto slope = slopes.next(); !slope.empty(); slope = slopes.next()) {
    const auto output = outputs.next();
    const auto reference = references.next();
    // A masked score is infinite on both sides, and has no gradient.
    for (std::size_t i = 0; i < slope.size(); ++i)
      effect += slope[i] == 0 || output[i] == reference[i] ? 0 : slope[i] * (output[i] - reference[i]);
  }
  return effect;
}

std::optional<double> if_finite(double value) {
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

}  // namespace

void add_loss_effect(const Call& call, const std::function<std::vector<Tensor>()>& exact, Result& result) {
  if (call.output_gradients.empty() || !result.metrics) return;
  if (result.verdict == Verdict::pass) {
    // Rounding errors are independent of the gradient, so their sum has this standard deviation. It takes no
    // tensor, which keeps a healthy run as quick as it is without gradients.
    const auto gradient = call.output_gradients.find(result.worst ? result.worst->output : 0);
    if (gradient != call.output_gradients.end() && gradient->second.statistics &&
        gradient->second.statistics->norm)
      result.loss_noise = if_finite(*gradient->second.statistics->norm * result.metrics->rms);
    return;
  }
  if (result.verdict != Verdict::warn && result.verdict != Verdict::fail) return;
  // The verdict stands without the estimate.
  const std::optional<Obstacle> obstacle = attempt([&] {
    const std::vector<Tensor> references = exact();
    double effect = 0;
    for (const auto& [number, source] : call.output_gradients) {
      const Tensor gradient = source.load();
      const Tensor got = call.outputs.at(number).load();
      if (gradient.size() != got.size() || references.at(number).size() != got.size()) return;
      effect += first_order_effect(gradient, got, references[number]);
    }
    result.loss_effect = if_finite(effect);
  });
  if (obstacle) result.message += ". Its effect on the loss is not known: " + obstacle->message;
}

}  // namespace opcheck
