#include "judge/judge.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/counted.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "judge/diagnosis/diagnosis.hpp"
#include "judge/evidence.hpp"
#include "judge/gravity.hpp"
#include "judge/sweep.hpp"
#include "judge/variant.hpp"

namespace opcheck {
namespace {

/// The judgement of one output, or of a call by its worst output.
struct Finding {
  Verdict verdict = Verdict::pass;
  std::string cause;
  std::string message;
  Metrics metrics;
  std::optional<Element> shown;
  Index place =
      0;  ///< Of `shown` in the output itself, whose axes may be in another order than the formula's
  int output = 0;
  std::string reference;
  std::optional<Evidence> evidence;
  std::function<std::optional<Diagnosis>()> diagnose;  ///< Set where elements are beyond the budget
  std::vector<Finding> lesser;                         ///< Of the call's other outputs, worst first

  [[nodiscard]] bool matches() const {
    return verdict == Verdict::pass || verdict == Verdict::skip || cause == "range";
  }

  [[nodiscard]] auto severity() const { return std::pair(gravity(verdict), metrics.budget_used); }
};

std::string some_of(Index count, Index total) {
  return fmt::format("{} of {}", count, counted(total, "element"));
}

void describe_violations(const Tally& tally, const Rule& rule, Standard standard, Finding& finding) {
  const double small = rule.thresholds().small_ulp * ulp(rule.dtype(), typical_magnitude(tally.sample));
  const bool large = tally.grossest && std::abs(tally.grossest->miss) > small;
  finding.verdict =
      large || rule.exact() || !rule.uses_budget() || !is_float(rule.dtype()) ? Verdict::fail : Verdict::warn;
  finding.shown = large ? tally.grossest : tally.worst;
  const std::string count = some_of(tally.beyond, tally.elements);
  if (rule.exact() || !is_float(rule.dtype())) {
    finding.message = count + " differ from the exact result, which this operator must give";
  } else {
    finding.message =
        count + " beyond the " +
        (standard == Standard::ulp ? "ULP limit" : standard_names()[static_cast<int>(standard)]);
  }
  if (finding.verdict == Verdict::warn)
    finding.message += ", all by little at the tensor's typical magnitude";
  if (tally.special > 0) {
    finding.message =
        some_of(tally.special, tally.elements) + " differ from the exact result in being NaN or infinite";
    if (tally.beyond > tally.special)
      finding.message += fmt::format(", and {} more are beyond the limit", tally.beyond - tally.special);
  }
}

/// Whether the budget is everywhere so large that a result of the opposite sign would be within it.
bool budget_swamps(const Tally& tally) {
  constexpr double kVisible = 1e-3;  // Below this share of 1, a result may be an honest zero
  double largest = 0;
  for (const SampledElement& element : tally.sample) largest = std::max(largest, std::abs(element.exact));
  return !tally.sample.empty() &&
         std::all_of(tally.sample.begin(), tally.sample.end(), [&](const SampledElement& element) {
           return element.error > std::max(2 * largest, kVisible);
         });
}

/// Whether the output is right with no help from the budget.
bool is_exact_anyway(const Tally& tally) { return tally.unprovable == 0 && tally.sums.max_ulp <= 1; }

/// An output of another dtype than the call must give. A narrower float may be a cast fused into the kernel.
void check_dtype(const Operator& op, const Arguments& arguments, DType got, Finding& finding) {
  const bool stated = arguments.has("dtype") && parse_dtype(arguments.text("dtype"));
  const bool implied =
      op.elementwise && op.name != "cast" && (op.yields == Yields::floating || op.yields == Yields::promoted);
  if (!op.forward.empty() || finding.verdict == Verdict::fail || (!stated && !implied)) return;
  const DType due = default_result_dtype(op, arguments);
  const bool in_place = arguments.tensors.contains("input") && arguments.tensor("input").dtype() == got &&
                        is_float(got) == is_float(due);
  if (due == got || (!stated && (in_place || holds(got, due)))) return;
  finding.verdict = !stated && is_float(got) && is_float(due) ? Verdict::warn : Verdict::fail;
  finding.cause.clear();
  finding.message = fmt::format("the output is {}, but this call must give {}", name(got), name(due));
}

Finding conclude(const Sweep& sweep, const Tally& tally, const Rule& rule, Standard standard) {
  Finding finding;
  finding.metrics = tally.metrics();
  finding.shown = tally.worst;
  const auto settle = [&](Verdict verdict, std::string cause, std::string message) {
    finding.verdict = verdict;
    finding.cause = std::move(cause);
    finding.message = std::move(message);
  };
  const auto bias = rule.uses_budget() && is_float(rule.dtype())
                        ? rounding_bias(tally.sample, rule.dtype(), rule.thresholds().bias_ulp)
                        : std::nullopt;
  if (tally.beyond > 0) {
    describe_violations(tally, rule, standard, finding);
  } else if (tally.elements == 0) {
    settle(Verdict::skip, "", "the result is empty, as it should be, so there is no value to check");
  } else if (tally.unprovable == tally.elements ||
             (rule.uses_budget() && !rule.exact() && budget_swamps(tally) &&
              !(sweep.outdoes_kernel() && is_exact_anyway(tally)))) {
    settle(Verdict::skip, "",
           "nothing can be proved: every exact value is NaN, or too ill-conditioned to bound");
  } else if (bias) {
    settle(Verdict::warn, "truncation",
           fmt::format("results lie {:.2f} ULP {} on average: they are not rounded to nearest", bias->ulps,
                       bias->direction));
  } else if (tally.out_of_range > 0) {
    settle(Verdict::warn, "range",
           fmt::format("the kernel is right, but the exact result of {} does not fit {}",
                       some_of(tally.out_of_range, tally.elements), name(rule.dtype())));
    finding.shown = tally.first_too_big;
  } else if (tally.unprovable > 0) {
    finding.message = some_of(tally.unprovable, tally.elements) +
                      " prove nothing: NaN as they should be, or too ill-conditioned to bound";
  }
  return finding;
}

/// The inputs that have an element at the output's place.
std::vector<std::pair<std::string, double>> inputs_at(const Operator& op, const Arguments& arguments,
                                                      const Shape& shape, Index position) {
  std::vector<std::pair<std::string, double>> values;
  for (const Parameter& parameter : op.signature.parameters()) {
    if (parameter.kind == Parameter::Kind::attribute || parameter.kind == Parameter::Kind::tensors ||
        !arguments.has(parameter.name))
      continue;
    const Tensor input = arguments.tensor(parameter.name);
    const bool in_place = input.shape() == shape && parameter.name == "input" &&
                          op.yields != Yields::promoted && op.forward.empty();
    if (op.elementwise ? broadcasts_to(input.shape(), shape) : in_place) {
      values.emplace_back(parameter.name, static_cast<double>(input.expanded(shape).at(position)));
    }
  }
  return values;
}

Evidence illustrate(const Operator& op, const Arguments& arguments, const Output& expected, Sweep& sweep,
                    const Tally& tally, const Element& shown) {
  std::vector<Element> notable;
  if (tally.spread) notable = {sweep.element_at(tally.spread->first), sweep.element_at(tally.spread->last)};
  if (tally.worst) notable.push_back(*tally.worst);
  notable.push_back(shown);
  const auto inputs = inputs_at(op, arguments, expected.shape, 0);
  return evidence_of(sweep.sampled(tally), notable, expected, arguments,
                     inputs.size() == 1 ? inputs[0].first : "");
}

class Hearing {
 public:
  Hearing(const Operator& op, const Arguments& arguments, const std::vector<Candidate>& outputs,
          const ThresholdTable& thresholds, const Bench& bench)
      : op_(op), arguments_(arguments), outputs_(outputs), thresholds_(thresholds), bench_(bench) {}

  [[nodiscard]] Finding hear(const Reading& reading, bool whole) const {
    Arguments settled = arguments_.with(reading.guessed);
    settled.outputs.clear();
    for (const Candidate& output : outputs_) settled.outputs.push_back(output.tensor);
    const Outputs expected = op_.formula(settled);
    if (outputs_.size() > expected.size()) {
      reject("{}: {} has {} output(s), so this one cannot be checked. Remove it",
             outputs_[expected.size()].source, op_.name, expected.size());
    }
    std::vector<Finding> findings;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Tensor& got = outputs_[i].tensor;
      if (got.shape() != expected[i].shape) {
        reject(
            "{}: the output has shape {}, but {} of these arguments has shape {}. Check the operator and its "
            "attributes",
            outputs_[i].source, to_string(got.shape()), op_.name, to_string(expected[i].shape));
      }
      const Rule rule(bench_.standard, thresholds_.get(op_.name, got.dtype()), got.dtype(), expected[i]);
      Sweep sweep(held_in(got.dtype(), expected[i]), got, rule, reading.operand_dtype, bench_);
      Tally tally = whole ? sweep.run() : sweep.probe();
      Finding finding = conclude(sweep, tally, rule, bench_.standard);
      const std::string measured = finding.message;
      if (i == 0) check_dtype(op_, settled, got.dtype(), finding);
      if (!expected[i].objection.empty() && finding.verdict != Verdict::fail) {
        finding.verdict = Verdict::fail;
        finding.cause.clear();
        finding.message = expected[i].objection;
      }
      // Lost precision leaves the direction alone; another term does not.
      constexpr double kSameDirection = 0.999;
      if (!expected[i].caveat.empty() && finding.verdict == Verdict::fail &&
          finding.metrics.cosine < kSameDirection) {
        finding.verdict = Verdict::warn;
        finding.message += ". This may be no fault: " + expected[i].caveat;
      }
      if (whole && finding.shown && (finding.verdict == Verdict::warn || finding.verdict == Verdict::fail))
        finding.evidence = illustrate(op_, arguments_, expected[i], sweep, tally, *finding.shown);
      // An objection or a caveat says more than the elements can.
      if (whole && tally.beyond > 0 && finding.shown && finding.message == measured && rule.uses_budget() &&
          is_float(got.dtype())) {
        finding.diagnose = [this, settled, i, output = expected[i], rule, dtype = reading.operand_dtype,
                            tally = std::move(tally), shown = *finding.shown] {
          return diagnose({op_, settled, static_cast<int>(i), output, outputs_[i].tensor, rule, dtype, tally,
                           shown, bench_});
        };
      }
      if (finding.shown) finding.place = expected[i].place_of(finding.shown->position);
      finding.output = static_cast<int>(i);
      finding.reference = sweep.reference();
      findings.push_back(std::move(finding));
    }
    std::ranges::stable_sort(findings, std::greater(), &Finding::severity);
    Finding worst = std::move(findings.at(0));
    worst.lesser.assign(findings.begin() + 1, findings.end());
    return worst;
  }

  /// The first reading that matches, or else the nearest.
  [[nodiscard]] std::pair<const Reading*, Finding> best_of(const std::vector<Reading>& readings) const {
    const Finding first = hear(readings[0], true);
    if (first.matches() || readings.size() == 1) return {readings.data(), first};
    const auto distance = [](const Finding& finding) {
      return std::tuple(finding.verdict, finding.metrics.beyond, finding.metrics.rms);
    };
    const Reading* nearest = readings.data();
    Finding nearest_probe = hear(readings[0], false);
    for (const Reading& reading : std::span(readings).subspan(1)) {
      const Finding probe = hear(reading, false);
      if (probe.matches()) {
        if (Finding whole = hear(reading, true); whole.matches()) return {&reading, whole};
      }
      if (distance(probe) < distance(nearest_probe)) {
        nearest = &reading;
        nearest_probe = probe;
      }
    }
    return {nearest, nearest == readings.data() ? first : hear(*nearest, true)};
  }

 private:
  const Operator& op_;
  const Arguments& arguments_;
  const std::vector<Candidate>& outputs_;
  const ThresholdTable& thresholds_;
  const Bench& bench_;
};

/// Puts the cause before what was measured. False if there is none.
bool explain(Finding& finding, const Thresholds& thresholds) {
  const std::optional<Diagnosis> found = finding.diagnose();
  if (!found) {
    finding.message += ". No known cause fits";
    return false;
  }
  // Only the two deliberate modes settle on a warning.
  const double allowed =
      found->cause == "flush-to-zero" ? thresholds.allow_flush_to_zero : thresholds.allow_tf32;
  if (found->verdict == Verdict::warn && allowed > 0) {
    finding.verdict = Verdict::pass;
    finding.message = fmt::format("{}, which is allowed", found->claim);
    finding.evidence.reset();
    return true;
  }
  finding.cause = found->cause;
  finding.verdict = found->verdict.value_or(finding.verdict);
  finding.message =
      fmt::format("{}: {}. {}. {}", found->claim, found->evidence, found->remedy, finding.message);
  return true;
}

}  // namespace

void judge(const Operator& op, const Arguments& arguments, const std::vector<Reading>& readings,
           const std::vector<Candidate>& outputs, const ThresholdTable& thresholds, const Bench& bench,
           Result& result) {
  const Hearing hearing(op, arguments, outputs, thresholds, bench);
  auto [reading, finding] = hearing.best_of(readings);
  const auto explain_output = [&](Finding& one) {
    return one.diagnose && explain(one, thresholds.get(op.name, outputs[one.output].tensor.dtype()));
  };
  bool explained = explain_output(finding);
  // A deliberate mode in one output must not hide a fault in another.
  for (Finding& other : std::exchange(finding.lesser, {})) {
    if (finding.verdict > Verdict::warn) break;
    const bool other_explained = explain_output(other);
    if (other.verdict <= finding.verdict || other.verdict > Verdict::fail) continue;
    finding = std::move(other);
    explained = other_explained;
  }
  const Tensor& got = outputs[finding.output].tensor;
  result.verdict = finding.verdict;
  result.cause = finding.cause;
  result.message = finding.message;
  result.variant = variant_of(*reading);
  result.dtype = name(got.dtype());
  result.shape = got.shape();
  result.reference = finding.reference;
  result.metrics = finding.metrics;
  result.evidence = std::move(finding.evidence);
  if (!explained && !finding.matches() && !reading->guessed.empty() && readings.size() > 1) {
    std::vector<std::string> names;
    for (const auto& [attribute, value] : reading->guessed) names.push_back(attribute);
    result.message += fmt::format(
        ". No usual value of {} matches; the nearest is {}. If it has another, give that with --attr",
        join(names, " and "), result.variant);
  }
  if (const std::optional<Element>& shown = finding.shown) {
    result.worst = WorstElement{finding.output,
                                unravel(finding.place, got.shape()),
                                inputs_at(op, arguments, got.shape(), finding.place),
                                shown->got,
                                shown->exact,
                                is_float(got.dtype()) ? shown->allowed : std::floor(shown->allowed),
                                std::abs(shown->miss) / shown->ulp};
  }
}

}  // namespace opcheck
