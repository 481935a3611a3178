// A whole run: options in, report out.

#include <algorithm>
#include <chrono>
#include <mutex>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "opcheck/opcheck.hpp"
#include "reference/mpfr_arithmetic.hpp"
#include "runner/check_call.hpp"
#include "runner/selection.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck {
namespace {

std::vector<const Backend*> named_backends(const Options& options) {
  std::vector<const Backend*> backends;
  for (const std::string& list : options.backends) {
    for (const std::string& name : split(list, ',')) {
      const Backend* backend = find_backend(name);
      if (std::find(backends.begin(), backends.end(), backend) == backends.end()) backends.push_back(backend);
    }
  }
  return backends;
}

const Backend* default_backend(const Call& call) {
  return call.outputs.empty() && !call.obstacle ? &onednn_backend() : nullptr;
}

void require_tensors(const Dump& dump, const Options& options) {
  const bool checkable = std::any_of(dump.calls.begin(), dump.calls.end(), [](const Call& call) {
    return !call.obstacle && !call.inputs.empty() && is_tensor_file(call.inputs.begin()->second.file);
  });
  if (!dump.statistics_only || checkable) return;
  reject(
      "{}: this dump holds statistics only, so there is nothing to recompute. Capture it again with "
      "\"task\": \"tensor\". This version can neither replay it with --backend nor `compare` it with another "
      "run",
      options.input.string());
}

void list_backends(Report& report) {
  for (const Result& result : report.results) {
    const auto is_listed = [&](const BackendInfo& listed) { return listed.name == result.backend; };
    if (std::any_of(report.backends.begin(), report.backends.end(), is_listed)) continue;
    const Backend* backend = find_backend(result.backend);
    report.backends.push_back({result.backend, backend != nullptr ? backend->version() : ""});
  }
}

}  // namespace

Report check(const Options& options) {
  constexpr int kMostThreads = 1024;
  const auto start = std::chrono::steady_clock::now();
  if (options.threads < 0 || options.threads > kMostThreads)
    reject("--threads must be from 1 to {}, or 0 for all cores", kMostThreads);
  const std::size_t standard = choose(options.standard, standard_names(), "standard");
  const std::size_t reference = choose(options.reference, reference_names(), "reference");
  const std::vector<const Backend*> backends = named_backends(options);
  const ThresholdTable thresholds(options.thresholds, options.threshold_overrides);
  const auto mpfr = make_mpfr_arithmetic(options.mpfr_bits);
  const InstructionSet& instruction_set = find_instruction_set(options.instruction_set);
  const DumpHints hints = hints_from(options);
  const Dump dump = read_dump(options.input, hints);
  require_tensors(dump, options);
  const std::vector<const Call*> calls = select_calls(dump, hints, options);

  ThreadPool pool(options.threads);
  const Bench bench{static_cast<Standard>(standard), static_cast<ReferenceMode>(reference), instruction_set,
                    *mpfr, pool};
  const auto total = static_cast<Index>(calls.size());
  std::vector<std::vector<Result>> results(calls.size());
  std::mutex progress;
  Index done = 0;
  pool.for_each(total, [&](Index i) {
    results[i] = check_call(*calls[i], backends.empty() ? std::vector{default_backend(*calls[i])} : backends,
                            thresholds, bench);
    const std::lock_guard lock(progress);
    if (options.progress) options.progress(++done, total);
  });

  Report report;
  report.input = options.input.string();
  report.standard = standard_names()[standard];
  report.reference = reference_names()[reference];
  report.instruction_set = instruction_set.name;
  report.notes = dump.notes;
  report.calls = total;
  report.not_selected = static_cast<Index>(dump.calls.size()) - total;
  for (std::vector<Result>& of_one_call : results) {
    for (Result& result : of_one_call) {
      if (result.verdict != Verdict::pass && result.verdict != Verdict::skip)
        result.rerun = rerun_command(options, result);
      report.results.push_back(std::move(result));
    }
  }
  list_backends(report);
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return report;
}

std::string_view version() { return OPCHECK_VERSION; }

}  // namespace opcheck
