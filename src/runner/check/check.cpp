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

bool has_tensor_file(const Call& call) {
  return std::ranges::any_of(call.inputs,
                             [](const auto& input) { return is_tensor_file(input.second.file); });
}

/// For a dump that holds statistics only.
void require_backend(const std::vector<const Backend*>& backends, const Options& options) {
  if (std::ranges::any_of(backends, [](const Backend* backend) { return backend != nullptr; })) return;
  reject(
      "{}: this dump holds statistics only, so its device's outputs cannot be checked. Capture it again with "
      "\"task\": \"tensor\", or compare its statistics with those of a good run (`opcheck compare --input "
      "DEVICE --golden BENCH`). To test this machine's kernels on inputs generated from the "
      "statistics, add --backend onednn or --backend eigen",
      options.input.string());
}

std::vector<Result> dropped(const Call& call, std::string_view original, const Procedure& procedure) {
  std::vector<Result> results = blank_results(call, procedure);
  for (Result& result : results) {
    result.message = "dropped by --unique: an earlier call has the same attributes, dtypes and shapes";
    result.repeats = original;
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
  Part(const CallSequence& selected, const std::vector<const Backend*>& backends, const ShardChoice& shard,
       bool unique)
      : places(selected.size) {
    if (unique) repeats.find_in(selected);
    std::iota(places.begin(), places.end(), 0);
    if (shard.count > 1) places = share_of(costs_of(selected, repeats, backends), shard);
    calls = shard.count > 1 ? selected.only(places) : selected;
  }

  std::vector<std::size_t> places;  ///< The position of each among all the selected calls
  Repeats repeats;                  ///< By place
  CallSequence calls;
};

/// The id of each call of a dump, and whether it is selected.
using CallIds = std::vector<std::pair<std::string, bool>>;

std::vector<std::string> ids_outside(const Part& part, CallIds all) {
  std::vector<std::string> ids;
  std::size_t place = 0;
  for (auto& [id, is_selected] : all) {
    if (!is_selected || !std::ranges::binary_search(part.places, place++)) ids.push_back(std::move(id));
  }
  return ids;
}

/// Runs `body` on every call. Calls are gathered in batches, and those of a batch run in parallel.
void for_each_in_parallel(const CallSequence& calls, ThreadPool& pool,
                          const std::function<void(Index, Call)>& body) {
  constexpr std::size_t kLargestBatch = 4096;
  std::vector<Call> batch;
  calls.for_each([&](std::size_t position, const Call& call) {
    batch.push_back(call);
    if (batch.size() < std::min(kLargestBatch, most_calls_held()) && position + 1 < calls.size) return;
    const auto first = static_cast<Index>(position + 1 - batch.size());
    pool.for_each(std::ssize(batch), [&](Index i) { body(first + i, std::move(batch[i])); });
    batch.clear();
  });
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
  Turns turns(procedure.backends, part.calls.size);
  std::mutex finishing;
  std::map<Index, std::pair<std::vector<Result>, std::string>> waiting;  // For an earlier call to finish
  Index delivered = 0;
  Index done = 0;
  Index resumed = 0;
  for_each_in_parallel(part.calls, procedure.context.pool, [&](Index i, Call read) {
    Turn turn(turns, i);
    const std::string_view* original = part.repeats.original(part.places[i]);
    std::vector<Result> results = journal ? journal->earlier(i, read) : std::vector<Result>();
    const bool is_resumed = !results.empty();
    const FileWatch watch;
    const Call call = keeping_inputs(std::move(read));
    if (original != nullptr) {
      results = dropped(call, *original, procedure);
    } else if (!is_resumed || journal->is_incomplete(i)) {
      results = check_call(call, procedure, &turn);
      add_file_dtype_hint(call, results);
    }
    const auto is_measured = [](const Result& result) { return result.metrics.has_value(); };
    std::string digest =
        with_digests && std::ranges::any_of(results, is_measured) ? digest_of_inputs(call) : "";
    if (const auto change = watch.change()) results = errors_for(call, *change, procedure);
    const std::lock_guard lock(finishing);
    if (is_resumed) ++resumed;
    if (journal && !is_resumed && original == nullptr) journal->record(i, results);
    waiting.try_emplace(i, std::move(results), std::move(digest));
    while (auto next = waiting.extract(delivered))
      sink(delivered++, next.mapped().first, next.mapped().second);
    if (options.progress) options.progress(++done, static_cast<Index>(part.calls.size));
  });
  return resumed;
}

void list_backends(std::vector<const Backend*> known, PackedReport& report) {
  known.insert(known.end(), replay_backends().begin(), replay_backends().end());
  std::erase(known, nullptr);
  for (const Result& result : report.results) {
    if (std::ranges::count(report.backends, result.backend, &BackendInfo::name) > 0) continue;
    const auto backend = std::ranges::find(known, result.backend, &Backend::name);
    report.backends.push_back({result.backend, backend != known.end() ? (*backend)->version() : ""});
  }
}

}  // namespace

Report check(const Options& options) { return check_and_visit(options, nullptr).unpacked(); }

PackedReport check_and_visit(const Options& options, const ResultVisitor& visit, RunRecord* run_record) {
  const auto start = std::chrono::steady_clock::now();
  const std::time_t started = std::time(nullptr);
  const ShardChoice shard = choose_shard(options.shard);
  const CheckSetup setup(options);
  const DumpHints hints = hints_from(options);
  Selection selection(options, hints);
  bool has_tensor_files = false;
  bool has_graphs = false;
  CallIds ids;
  StreamedDump dump(options.input, hints, [&](const Call& call) {
    const bool is_selected = selection.admits(call);
    has_tensor_files = has_tensor_files || has_tensor_file(call);
    has_graphs = has_graphs || call.graph;
    if (run_record != nullptr && shard.index == 1) ids.emplace_back(call.id, is_selected);
    return is_selected;
  });
  const OpenBackends backends = open_backends(options, has_graphs);
  if (dump.summary.statistics_only && !has_tensor_files) require_backend(backends.list, options);
  selection.finish(dump.summary);
  const Part part(dump.chosen, backends.list, shard, options.unique);
  const Procedure procedure = setup.procedure(backends.list);

  PackedReport report;
  if (run_record != nullptr) {
    *run_record = {settings_of(options), options, {}, {}};
    run_record->selection.progress = nullptr;
    if (shard.index == 1) run_record->left_out = ids_outside(part, std::move(ids));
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
  if (visit) {
    std::size_t next = 0;
    dump.chosen.for_each([&](std::size_t place, const Call& call) {
      while (next < places.size() && std::cmp_equal(places[next], place))
        visit(call, report.results[next++], procedure);
    });
  }

  if (!options.shard.empty()) {
    report.shard = {shard.index, shard.count, digest_of_run(options, dump.chosen, backends.list),
                    static_cast<Index>(dump.chosen.size), std::move(places)};
  }
  report.processor = processor_name();
  report.started = fmt::format("{:%FT%TZ}", fmt::gmtime(started));
  report.input = options.input.string();
  report.standard = setup.standard_name();
  report.reference = reference_names()[static_cast<std::size_t>(procedure.context.reference)];
  report.instruction_set = procedure.context.instruction_set.name;
  report.dtype = procedure.dtype ? name(*procedure.dtype) : "";
  report.seed = options.seed;
  report.notes = dump.summary.notes;
  report.calls = std::ssize(part.places);
  report.not_selected = static_cast<Index>(dump.summary.call_count - dump.chosen.size);
  list_backends(backends.list, report);
  if (options.repeat > 1 && report.backends.size() == 1 && report.backends[0].name == kCaptured)
    report.notes.emplace_back(kIdleRepeatNote);
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return report;
}

std::string_view version() { return OPCHECK_VERSION; }

}  // namespace opcheck
