// A whole run: options in, report out.

#include "runner/check/check.hpp"

#include <fmt/chrono.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <numeric>
#include <utility>

#include "backends/open.hpp"
#include "base/errors.hpp"
#include "base/mapping.hpp"
#include "base/text.hpp"
#include "runner/check/evidence_limit.hpp"
#include "runner/check/file_dtype_hint.hpp"
#include "runner/check/journal.hpp"
#include "runner/check/repeats.hpp"
#include "runner/check/run_record.hpp"
#include "runner/check_setup.hpp"
#include "runner/selection.hpp"
#include "runner/shards/partition.hpp"
#include "runner/turns.hpp"
#include "runner/unchecked.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck {
namespace {

void require_tensors_or_backend(const Dump& dump, const std::vector<const Backend*>& backends,
                                const Options& options) {
  const auto has_files = [](const Call& call) {
    return std::ranges::any_of(call.inputs,
                               [](const auto& input) { return is_tensor_file(input.second.file); });
  };
  if (!dump.statistics_only || std::ranges::any_of(dump.calls, has_files) ||
      std::ranges::any_of(backends, [](const Backend* backend) { return backend != nullptr; }))
    return;
  reject(
      "{}: this dump holds statistics only, so its device's outputs cannot be checked. Capture it again with "
      "\"task\": \"tensor\", or compare its statistics with those of a good run (`opcheck compare --input "
      "DEVICE --golden BENCH`). To test this machine's kernels on inputs generated from the "
      "statistics, add --backend onednn or --backend eigen",
      options.input.string());
}

std::vector<Result> dropped(const Call& call, const Call& original, const Procedure& procedure) {
  std::vector<Result> results = blank_results(call, procedure);
  for (Result& result : results) {
    result.message = "dropped by --unique: an earlier call has the same attributes, dtypes and shapes";
    result.repeats = original.id;
  }
  return results;
}

std::vector<Result> errors_for(const Call& call, const std::string& cause, const Procedure& procedure) {
  std::vector<Result> results = blank_results(call, procedure);
  for (Result& result : results) {
    stop(result, {Verdict::error, cause});
    account_for_work(call, std::nullopt, procedure.operators_named, result);
  }
  return results;
}

/// The selected calls that this process checks: all of them, or its shard's.
struct Part {
  std::vector<const Call*> calls;
  std::vector<const Call*>
      originals;                    ///< The earlier call that each repeats, if --unique drops it; else null
  std::vector<std::size_t> places;  ///< The position of each among all the selected calls
};

Part part_of(const std::vector<const Call*>& selected, const std::vector<const Backend*>& backends,
             const ShardChoice& shard, bool unique) {
  const std::vector<const Call*> originals =
      unique ? find_repeats(selected) : std::vector<const Call*>(selected.size());
  Part part{{}, {}, std::vector<std::size_t>(selected.size())};
  std::iota(part.places.begin(), part.places.end(), 0);
  if (shard.count > 1) part.places = share_of(costs_of(selected, originals, backends), shard);
  for (const std::size_t place : part.places) {
    part.calls.push_back(selected[place]);
    part.originals.push_back(originals[place]);
  }
  return part;
}

std::vector<std::string> ids_outside(const Part& part, const Dump& dump) {
  std::vector<std::string> ids;
  for (const Call& call : dump.calls) {
    if (!std::ranges::binary_search(part.calls, &call)) ids.push_back(call.id);
  }
  return ids;
}

/// Receives a call's number within the part, and its results. The digest of its inputs is empty unless it was
/// asked for and something was measured.
using ResultSink =
    std::function<void(std::size_t call, std::vector<Result>& results, const std::string& digest)>;

/// Checks the calls in parallel, or takes their results from the journal. `sink` gets them in the order of
/// the calls, one at a time, as soon as all earlier calls are done. Returns how many came from the journal.
Index check_all(const Part& part, const Procedure& procedure, const Options& options, bool with_digests,
                const ResultSink& sink) {
  std::optional<Journal> journal;
  if (!options.resume.empty()) journal.emplace(options, part.calls, procedure.backends);
  Turns turns(procedure.backends, part.calls.size());
  std::mutex finishing;
  std::map<Index, std::pair<std::vector<Result>, std::string>> waiting;  // For an earlier call to finish
  Index delivered = 0;
  Index done = 0;
  Index resumed = 0;
  procedure.context.pool.for_each(std::ssize(part.calls), [&](Index i) {
    Turn turn(turns, i);
    const Call* original = part.originals[i];
    const std::vector<Result>* earlier = journal ? journal->earlier(i) : nullptr;
    const FileWatch watch;
    const Call call = keeping_inputs(*part.calls[i]);
    std::vector<Result> results;
    if (original != nullptr) {
      results = dropped(call, *original, procedure);
    } else if (earlier != nullptr && !journal->is_incomplete(i)) {
      results = *earlier;
    } else {
      results = check_call(call, procedure, &turn);
      add_file_dtype_hint(call, results);
    }
    const auto is_measured = [](const Result& result) { return result.metrics.has_value(); };
    std::string digest =
        with_digests && std::ranges::any_of(results, is_measured) ? digest_of_inputs(call) : "";
    if (const auto change = watch.change()) results = errors_for(call, *change, procedure);
    const std::lock_guard lock(finishing);
    if (earlier != nullptr) ++resumed;
    if (journal && earlier == nullptr && original == nullptr) journal->record(i, results);
    waiting.try_emplace(i, std::move(results), std::move(digest));
    while (auto next = waiting.extract(delivered))
      sink(delivered++, next.mapped().first, next.mapped().second);
    if (options.progress) options.progress(++done, std::ssize(part.calls));
  });
  return resumed;
}

void list_backends(std::vector<const Backend*> known, Report& report) {
  known.insert(known.end(), replay_backends().begin(), replay_backends().end());
  std::erase(known, nullptr);
  for (const Result& result : report.results) {
    const auto is_listed = [&](const BackendInfo& listed) { return listed.name == result.backend; };
    if (std::any_of(report.backends.begin(), report.backends.end(), is_listed)) continue;
    const auto backend = std::ranges::find(known, result.backend, &Backend::name);
    report.backends.push_back({result.backend, backend != known.end() ? (*backend)->version() : ""});
  }
}

}  // namespace

Report check(const Options& options) { return check_and_visit(options, nullptr); }

Report check_and_visit(const Options& options, const ResultVisitor& visit, RunRecord* run_record) {
  const auto start = std::chrono::steady_clock::now();
  const std::time_t started = std::time(nullptr);
  const ShardChoice shard = choose_shard(options.shard);
  const CheckSetup setup(options);
  const DumpHints hints = hints_from(options);
  Dump dump = read_dump(options.input, hints);
  const OpenBackends backends = open_backends(options);
  require_tensors_or_backend(dump, backends.list, options);
  const std::vector<const Call*> selected = select_calls(dump, hints, options);
  const Part part = part_of(selected, backends.list, shard, options.unique);
  const Procedure procedure = setup.procedure(backends.list);

  Report report;
  report.results.reserve(part.calls.size() * std::max<std::size_t>(backends.list.size(), 1));
  if (run_record != nullptr) {
    *run_record = {settings_of(options), options, {}, {}};
    run_record->selection.progress = nullptr;
    if (shard.index == 1) run_record->left_out = ids_outside(part, dump);
  }
  std::vector<Index> places;  // For each result, the place of its call among the selected ones
  EvidenceLimit evidence_limit;
  const auto add_results = [&](std::size_t call, std::vector<Result>& results, const std::string& digest) {
    for (Result& result : results) {
      evidence_limit.apply(result);
      if (result.verdict != Verdict::pass && result.verdict != Verdict::skip)
        result.rerun = rerun_command(options, result);
      if (run_record != nullptr) run_record->inputs.push_back(result.metrics ? digest : "");
      places.push_back(static_cast<Index>(part.places[call]));
      report.results.push_back(std::move(result));
    }
  };
  report.resumed = check_all(part, procedure, options, run_record != nullptr, add_results);
  for (std::size_t i = 0; visit && i < places.size(); ++i)
    visit(*selected[places[i]], report.results[i], procedure);

  if (!options.shard.empty()) {
    report.shard = {shard.index, shard.count, digest_of_run(options, selected, backends.list),
                    std::ssize(selected), std::move(places)};
  }
  report.processor = processor_name();
  report.started = fmt::format("{:%FT%TZ}", fmt::gmtime(started));
  report.input = options.input.string();
  report.standard = setup.standard_name();
  report.reference = reference_names()[static_cast<std::size_t>(procedure.context.reference)];
  report.instruction_set = procedure.context.instruction_set.name;
  report.dtype = procedure.dtype ? name(*procedure.dtype) : "";
  report.seed = options.seed;
  report.notes = dump.notes;
  report.calls = std::ssize(part.calls);
  report.not_selected = std::ssize(dump.calls) - std::ssize(selected);
  list_backends(backends.list, report);
  if (options.repeat > 1 && report.backends.size() == 1 && report.backends[0].name == kCaptured)
    report.notes.emplace_back(kIdleRepeatNote);
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return report;
}

std::string_view version() { return OPCHECK_VERSION; }

}  // namespace opcheck
