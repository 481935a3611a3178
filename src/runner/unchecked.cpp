#include "runner/unchecked.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "dumps/graph/graph.hpp"
#include "dumps/work.hpp"
#include "reference/value_reader.hpp"

namespace opcheck {
namespace {

/// By what the index says, or else by the values. A tensor that cannot be read shows none.
bool holds_nan(const TracedTensor& tensor) {
  if (tensor.specials) return (*tensor.specials)[0] > 0;
  if (const auto& listed = tensor.source.statistics) {
    if (!is_float(listed->dtype)) return false;
    if (listed->max) return std::isnan(*listed->max);
  }
  bool found = false;
  attempt([&] {
    ValueReader reader(tensor.source.load());
    for (auto values = reader.next(); !found && !values.empty(); values = reader.next())
      found = std::ranges::any_of(values, [](double value) { return std::isnan(value); });
  });
  return found;
}

bool made_new_nan(const Call& call) {
  if (call.is_traced)
    return std::ranges::any_of(call.traced_outputs, holds_nan) &&
           std::ranges::none_of(call.traced_inputs, holds_nan);
  // Only a traced call has the counts of NaN, and opcheck's own figures leave NaN out.
  const auto shows_nan = [](const TensorSource& source) {
    return holds_nan({"", {source.file, source.load, source.saved ? nullptr : source.statistics}});
  };
  return std::ranges::any_of(call.outputs, shows_nan) &&
         std::ranges::none_of(call.inputs, [&](const auto& input) { return shows_nan(input.second); });
}

std::string usual_remedy(const Call& call, const Result& result) {
  if (result.verdict == Verdict::error) return "Correct what the error names, and run the check again";
  if (call.is_custom) {
    return "Save its inputs and outputs and check them as the operator that it computes (opcheck --op NAME "
           "--input FOLDER), or capture again with plain PyTorch in its place";
  }
  return fmt::format(
      "Hold it against a run that you trust with `opcheck compare`, or leave it out with --exclude {}",
      shell_word(call.op_name));
}

}  // namespace

void stop(Result& result, const Obstacle& obstacle) {
  result.verdict = obstacle.verdict;
  result.message = obstacle.message;
  result.unchecked = obstacle.nothing_to_check ? std::nullopt : std::optional(Unchecked{obstacle.remedy, ""});
}

void account_for_work(const Call& call, std::optional<double> counted, bool operators_named, Result& result) {
  // No verdict on an advisory call could fail the run, so none is missed.
  if (result.verdict == Verdict::skip && call.graph && !call.graph->advisory.empty())
    result.unchecked.reset();
  if (result.verdict == Verdict::skip && !result.unchecked) return;
  result.work = counted ? *counted : estimated_work(call);
  if (call.graph && call.graph->overlaps) result.work = 1;  // 0 would mean that it is not known
  if (result.verdict < Verdict::skip) result.unchecked.reset();
  if (!result.unchecked) return;
  Unchecked& unchecked = *result.unchecked;
  if (unchecked.remedy.empty()) unchecked.remedy = usual_remedy(call, result);
  if (result.verdict == Verdict::error || !unchecked.concern.empty()) return;
  if (made_new_nan(call)) {
    unchecked.concern = "it made a new NaN";
  } else if (call.is_custom && call.inputs.empty() && call.outputs.empty()) {
    unchecked.concern = "it is compiled or hidden code, which may run any part of the model";
  } else if (call.is_custom) {
    unchecked.concern = "it is a custom or compiled kernel";
  } else if (operators_named) {
    unchecked.concern = "--op names it";
  }
}

}  // namespace opcheck
