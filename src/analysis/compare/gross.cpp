// Gross differences that no wrong kernel, weight or input explains. Each is traced to its source, the first
// call whose result differs grossly although its inputs do not. docs/compare.md states the rules.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "analysis/compare/gross_rules.hpp"
#include "analysis/compare/origins.hpp"
#include "analysis/compare/pair_flow.hpp"

namespace opcheck::compare {
namespace {

/// The least limit, for fp16 and wider. A device may compute fp32 products in TF32, which rounds as fp16
/// does.
constexpr double kLeastGross = 0.05;
constexpr double kMostGross = 0.5;   ///< For 8-bit floats: unrelated tensors are about 1.4 apart
constexpr double kLowerLimit = 0.4;  ///< Times the limit, for the results that healthy runs keep closest
constexpr int kLongSum = 32;         ///< Additions in a row

/// What a pair's results carry on to the calls that read them.
struct Lineage {
  double from_ties = 0;       ///< The distance that near ties account for
  Pair* amplifier = nullptr;  ///< The last call that enlarged the difference suddenly
  Pair* source = nullptr;     ///< Of a gross difference that is no finding so far
  int additions = 0;          ///< In a row, up to here
  bool after_finding = false;

  [[nodiscard]] bool is_amplified_to(double distance) const {
    return amplifier != nullptr && kJump * amplifier->output_distance() > distance;
  }
};

/// The gradients of one pass that no other gradient is computed from.
struct FinalGradients {
  double squared_norm = 0, squared_error = 0;
  Index count = 0, gross = 0;
  std::map<Pair*, double> errors;  ///< Squared, by source
};

class GrossTracer {
 public:
  explicit GrossTracer(Comparison& comparison)
      : pairs_(comparison.pairs), flow_(comparison), lineages_(pairs_.size()) {}

  void run() {
    for (Pair& pair : pairs_) {
      // What follows another finding needs no second explanation, unless that finding is only a rounded
      // input.
      const bool is_rounded_input = (pair.role == Role::weights || pair.role == Role::input) &&
                                    pair.input_distance() <= unit_roundoff(DType::bf16);
      if (is_rounded_input) {
        pair.narrowing = flow_.narrower_dtype_before(pair);
        if (!pair.narrowing.empty()) roundoff_ = std::max(roundoff_, unit_roundoff(DType::bf16));
      }
      has_other_finding_ = has_other_finding_ || (pair.is_finding() && pair.narrowing.empty());
      follow(pair);
    }
    for (const auto& [pass, gradients] : gradients_) weigh_gradients(gradients);
  }

 private:
  /// What reaches one call.
  struct Arrival {
    Lineage lineage = {};
    double distance = 0;  ///< The largest among the floating-point inputs
    bool has_gross_element = false;
  };

  [[nodiscard]] double limit() const { return std::clamp(kGrossError * roundoff_, kLeastGross, kMostGross); }

  void follow(Pair& pair) {
    Lineage& process = processes_[pair.pass->process];
    if (pair.outputs_differ()) roundoff_ = std::max(roundoff_, narrowest_roundoff(pair));
    const Arrival arrival = arrival_at(pair, process);
    Lineage& lineage = lineages_[&pair - pairs_.data()] = arrival.lineage;
    if (pair.role != Role::incomparable && pair.role != Role::unreadable)
      trace_outputs(pair, arrival, lineage);
    process.from_ties = std::max(process.from_ties, lineage.from_ties);
    process.after_finding = process.after_finding || lineage.after_finding;
    if (lineage.source != nullptr) process.source = lineage.source;
    if (pair.device->backward) count_gradients(pair, lineage);
  }

  [[nodiscard]] Arrival arrival_at(const Pair& pair, const Lineage& unknown) const {
    Arrival arrival;
    Lineage& merged = arrival.lineage;
    const auto merge = [&](const Lineage& from) {
      merged.from_ties = std::max(merged.from_ties, from.from_ties);
      merged.after_finding = merged.after_finding || from.after_finding;
    };
    const auto take = [&](const TensorPair& tensor, const Pair* producer) {
      const Difference& difference = tensor.difference;
      const Lineage& from = producer != nullptr ? lineages_[producer - pairs_.data()] : unknown;
      if (!difference.differs() ||
          (producer == nullptr && difference.metrics && difference.distance <= roundoff_))
        return;
      merge(from);
      if (difference.is_discrete()) return;
      // A cast without a twin has made numbers of a mask.
      if (producer != nullptr && !producer->outputs.empty() && producer->outputs[0].difference.is_discrete())
        merged.from_ties = std::max(merged.from_ties, difference.distance);
      if (Pair* source = from.source; source != nullptr && difference.distance > limit()) {
        // A saved mean that is only noise explains no gradient, nor does such a gradient explain an
        // activation.
        const bool is_noise = source->gross == Gross::negligible;
        if (is_noise && pair.phase != Phase::update && source->device->backward != pair.device->backward)
          return;
        if (merged.source == nullptr || !is_noise) merged.source = source;
      }
      if (difference.distance > arrival.distance) {
        merged.amplifier = from.amplifier;
        merged.additions = from.additions;
      }
      arrival.distance = std::max(arrival.distance, difference.distance);
      arrival.has_gross_element = arrival.has_gross_element || has_gross_element(difference);
    };
    for (const TensorPair& input : pair.inputs) take(input, flow_.producer_of(input));
    for (const TensorPair& output : pair.outputs) {
      if (const Pair* child = flow_.producer_of(output)) take(output, child);
    }
    const bool has_producers =
        std::ranges::any_of(pair.inputs, [](const TensorPair& t) { return !t.device->producer.empty(); });
    if (pair.device->kind != Call::Kind::operation ||
        (!has_producers && (pair.device->backward || !pair.sees_all_inputs)))
      merge(unknown);
    return arrival;
  }

  void trace_outputs(Pair& pair, const Arrival& arrival, Lineage& lineage) {
    const bool is_step = is_step_function(*pair.device);
    const bool follows_choice = reads_other_integers(pair);
    const bool is_discontinuous =
        is_step || follows_choice ||
        (pair.phase == Phase::update &&
         has_trait(*pair.device, Trait::divide | Trait::add_quotient | Trait::optimizer_step));
    const bool may_report = !has_other_finding_ && !lineage.after_finding;
    std::string reason = coarse_angles(pair);
    const TensorPair* worst = nullptr;
    for (const TensorPair& output : pair.outputs) {
      const Difference& result = output.difference;
      if (!result.differs()) continue;
      const bool chooses = result.is_discrete() || (is_step && result.distance > kJump * arrival.distance);
      if (chooses && !follows_choice && lineage.from_ties == 0 && reason.empty())
        reason = beyond_near_tie(pair, result);
      if (result.is_discrete()) {
        pair.needs_check = pair.needs_check || !follows_choice;
        continue;
      }
      const auto rank = [&](const TensorPair& t) {
        return std::pair(t.difference.distance > limit() && !is_negligible(pair, t), t.difference.distance);
      };
      if (worst == nullptr || rank(output) > rank(*worst)) worst = &output;
    }
    if (may_report && !reason.empty()) {
      report(pair, Role::amplifies, reason);
      lineage.after_finding = true;
      return;
    }
    lineage.source = nullptr;
    if (worst == nullptr) return;

    const Difference& result = worst->difference;
    const bool is_sudden = result.distance > kJump * std::max(arrival.distance, unit_roundoff(DType::fp32));
    // Flips at separate edges add up as independent errors do. Only another choice makes a NaN or a size
    // differ.
    if (is_discontinuous && result.distance > arrival.distance &&
        (follows_choice || !std::isinf(result.distance)))
      lineage.from_ties = std::hypot(lineage.from_ties,
                                     std::sqrt(std::pow(result.distance, 2) - std::pow(arrival.distance, 2)));
    lineage.from_ties = std::min(lineage.from_ties, result.distance);
    if (is_sudden && !is_discontinuous) lineage.amplifier = &pair;

    lineage.additions = has_trait(*pair.device, Trait::sums) ? lineage.additions + 1 : 0;

    const bool is_large = result.distance > kLowerLimit * limit() && !is_negligible(pair, *worst);
    pair.needs_check = pair.needs_check || is_large;
    bool is_gross = result.distance > limit() || (is_large && lineage.additions >= kLongSum);
    if (pair.phase == Phase::forward && result.metrics && elements_in(result) >= kFewElements &&
        !is_negligible(pair, *worst)) {
      const bool stands_out = is_sudden && !is_discontinuous && !arrival.has_gross_element;
      is_gross = is_gross || (stands_out && has_gross_element(result)) ||
                 (is_large && (stands_out || flow_.is_final(*worst)));
    }
    if (!is_gross) return;
    if (may_report) classify(pair, *worst, arrival, lineage);
    if (pair.role == Role::rounding && pair.gross != Gross::negligible)
      pair.role = is_sudden ? Role::amplifies : Role::inherits;
  }

  /// Decides what a gross difference in `output` is.
  void classify(Pair& pair, const TensorPair& output, const Arrival& arrival, Lineage& lineage) {
    const Difference& result = output.difference;
    Pair* source = arrival.lineage.source;
    if (source != nullptr && !std::isinf(result.distance)) {
      lineage.source = source;
      pair.gross = source->gross;
      // A tiny result matters once it scales or shifts real data.
      const bool spreads = is_product(*pair.device) || elements_in(result) > source_sizes_.at(source);
      if (pair.phase != Phase::forward || !spreads) return;
    } else if (is_negligible(pair, output)) {
      return hold_back(pair, Gross::negligible, result, lineage);
    } else if (kJump * lineage.from_ties >= result.distance) {
      pair.gross = Gross::near_ties;
      return;
    } else {
      const bool is_amplified = lineage.is_amplified_to(result.distance);
      source = is_amplified ? lineage.amplifier : &pair;
      // Single gradients cancel or underflow in healthy runs. A running sum that drifts away is not such a
      // case.
      const bool drifts = !is_amplified && lineage.additions >= kLongSum;
      if (pair.phase == Phase::backward && !drifts && !std::isinf(result.distance))
        return hold_back(pair, Gross::isolated, result, lineage);
    }
    report_source(*source, source == &pair
                               ? ""
                               : fmt::format(". It is {:.2g} in {}", result.distance, pair.device->id));
    pair.gross = source == &pair ? Gross::finding : Gross::no;
    lineages_[source - pairs_.data()].after_finding = lineage.after_finding = true;
  }

  void hold_back(Pair& pair, Gross gross, const Difference& result, Lineage& lineage) {
    pair.gross = gross;
    lineage.source = &pair;
    source_sizes_[&pair] = elements_in(result);
  }

  void count_gradients(const Pair& pair, const Lineage& lineage) {
    FinalGradients& gradients = gradients_[pair.pass];
    for (const TensorPair& output : pair.outputs) {
      const Difference& result = output.difference;
      if (!flow_.is_final(output) || result.is_discrete() || !(result.scale > 0) ||
          pair.gross == Gross::negligible)
        continue;
      ++gradients.count;
      gradients.squared_norm += result.scale * result.scale;
      if (pair.gross != Gross::isolated || result.distance <= limit()) continue;
      ++gradients.gross;
      gradients.squared_error += result.absolute() * result.absolute();
      gradients.errors[lineage.source] += result.absolute() * result.absolute();
    }
  }

  void weigh_gradients(const FinalGradients& gradients) {
    if (gradients.gross == 0) return;
    const double distance = std::sqrt(gradients.squared_error / gradients.squared_norm);
    if (distance <= limit() && 2 * gradients.gross <= gradients.count) return;
    Pair& largest =
        *std::ranges::max_element(gradients.errors, {}, [](const auto& e) { return e.second; })->first;
    const Lineage& lineage = lineages_[&largest - pairs_.data()];
    report_source(
        lineage.is_amplified_to(largest.output_distance()) ? *lineage.amplifier : largest,
        fmt::format(". In the end, {} of {} gradients differ grossly", gradients.gross, gradients.count));
  }

  void report_source(Pair& pair, const std::string& sequel) const {
    const TensorPair& worst = furthest(pair.outputs);
    const Difference& result = worst.difference;
    std::string what = fmt::format("{} {}", worst.device->name, how_it_differs(result));
    if (result.metrics && !std::isinf(result.distance))
      what += fmt::format(", and by up to {:.3g} in one element", result.metrics->max_abs);
    const double before = pair.input_distance();
    if (result.distance > 2 * before) {
      what += before > 0 ? fmt::format(", although its inputs differ by only {:.2g}", before)
                         : ", although its inputs agree";
      return report(pair, Role::amplifies, what + sequel);
    }
    report(pair, Role::accumulates,
           fmt::format("{}. Its inputs already differ by {:.2g}, and no single call stands out{}", what,
                       before, sequel));
  }

  void report(Pair& pair, Role role, const std::string& message) const {
    if (pair.is_finding()) return;
    pair.role = role;
    pair.gross = Gross::finding;
    pair.message = message;
    pair.narrowing = flow_.narrower_dtype_before(pair);
  }

  std::vector<Pair>& pairs_;
  PairFlow flow_;
  std::vector<Lineage> lineages_;           ///< One for each pair
  std::map<ProcessId, Lineage> processes_;  ///< Each stands for the inputs whose producer is not known
  std::map<const Pass*, FinalGradients> gradients_;
  std::unordered_map<const Pair*, Index> source_sizes_;
  double roundoff_ = 0;  ///< Of the narrowest dtype in any call that has differed so far
  bool has_other_finding_ = false;
};

}  // namespace

void trace_gross_differences(Comparison& comparison) { GrossTracer(comparison).run(); }

}  // namespace opcheck::compare
