#include "runner/runs.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/counted.hpp"
#include "base/errors.hpp"
#include "judge/verdict.hpp"

namespace opcheck {
namespace {

struct Difference {
  Index elements = 0;
  double largest = 0;
};

/// By value: the sign of a zero and the payload of a NaN do not count.
Difference difference(const std::vector<Tensor>& first, const std::vector<Tensor>& other) {
  const auto alike = [](const Tensor& a, const Tensor& b) {
    return a.dtype() == b.dtype() && a.shape() == b.shape();
  };
  if (!std::ranges::equal(first, other, alike))
    reject("the number, dtypes or shapes of the kernel's results change from run to run");
  Difference found;
  for (std::size_t output = 0; output < first.size(); ++output) {
    const Tensor a = first[output].contiguous();
    const Tensor b = other[output].contiguous();
    const Index width = size_of(a.dtype());
    const Index bytes = a.size() * width;
    if (std::memcmp(a.data(), b.data(), bytes) == 0) continue;
    for (Index at = 0; at < bytes; at += width) {
      const long double x = read_element(a.dtype(), a.data() + at);
      const long double y = read_element(a.dtype(), b.data() + at);
      if (x == y || (std::isnan(x) && std::isnan(y))) continue;
      ++found.elements;
      const auto gap = static_cast<double>(std::abs(x - y));
      found.largest = std::max(found.largest, std::isnan(gap) ? HUGE_VAL : gap);
    }
  }
  return found;
}

auto rank_of_run(const Result& result) {
  return std::tuple(severity(result.verdict, result.unchecked.has_value()), result.cause == kMemoryCause,
                    result.metrics ? result.metrics->budget_used : 0);
}

void append(std::string& message, const std::string& sentence) {
  if (sentence.empty()) return;
  const std::size_t start = message.empty() ? 0 : message.size() + 2;
  message += fmt::format("{}{}", message.empty() ? "" : ". ", sentence);
  if (start > 0) message[start] = static_cast<char>(std::toupper(static_cast<unsigned char>(message[start])));
}

Result verdict_on(const Computed& computed, const Runs& runs) {
  Result result = runs.judge(computed.outputs);
  result.implementation = computed.implementation;
  if (!computed.fault.empty()) {
    // What the values suggest is most likely the same fault, seen less clearly.
    result.message = computed.fault;
    if (result.verdict == Verdict::pass) append(result.message, "its values are right");
    result.verdict = Verdict::fail;
    result.cause = kMemoryCause;
  }
  if (computed.incomplete && result.verdict == Verdict::pass) result.verdict = Verdict::warn;
  append(result.message, computed.remark);
  return result;
}

Computed numbered_run(const Runs& runs, int number) {
  try {
    return runs.run(number == runs.count);
  } catch (const std::runtime_error& error) {
    if (number == 1) throw;
    reject("in run {} of {}: {}", number, runs.count, error.what());
  }
}

}  // namespace

WorstRun worst_of(const Runs& runs) {
  const Computed first = numbered_run(runs, 1);
  WorstRun worst{verdict_on(first, runs), first.outputs};
  const bool first_fails = worst.result.verdict == Verdict::fail;
  int failed = first_fails ? 1 : 0;
  int changed = 0;
  Difference most;
  for (int number = 2; number <= runs.count; ++number) {
    const Computed computed = numbered_run(runs, number);
    const Difference found = difference(first.outputs, computed.outputs);
    if (found.elements == 0 && computed.fault == first.fault) {
      failed += first_fails ? 1 : 0;
      continue;
    }
    changed += found.elements > 0 ? 1 : 0;
    most = {std::max(most.elements, found.elements), std::max(most.largest, found.largest)};
    Result result = verdict_on(computed, runs);
    failed += result.verdict == Verdict::fail ? 1 : 0;
    if (rank_of_run(result) > rank_of_run(worst.result)) worst = {std::move(result), computed.outputs};
  }

  Result& result = worst.result;
  if (changed > 0 && !runs.random) {
    append(result.message,
           fmt::format("results change from run to run: {} of {} runs differ from the first, in up to {} "
                       "and by up to {:.3g}",
                       changed, runs.count, counted(most.elements, "element"), most.largest));
    if (result.verdict == Verdict::pass) {
      result.verdict = Verdict::warn;
      append(result.message,
             "every run is right, as when atomic additions reorder a sum, so this matters only if runs must "
             "be reproducible");
    }
    if (result.cause.empty() && result.verdict != Verdict::skip) result.cause = kNondeterminismCause;
  }
  if (failed > 0 && failed < runs.count) {
    append(result.message,
           fmt::format("it fails in {} of {} runs: look for a race, or for memory that is read "
                       "before it is written",
                       failed, runs.count));
  }
  return worst;
}

}  // namespace opcheck
