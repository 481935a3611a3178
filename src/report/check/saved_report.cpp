// Reads the report that json.cpp writes.

#include <algorithm>

#include "base/errors.hpp"
#include "report/check/views.hpp"
#include "runner/live/ranks.hpp"
#include "runner/result_json.hpp"

namespace opcheck {
namespace {

/// Parsing sorts an object's keys, and a check lists inputs in the operator's order.
void order_inputs(Result& result) {
  const Operator* op = find_operator(result.backward ? result.op + "_backward" : result.op);
  if (op == nullptr || !result.worst) return;
  const std::vector<Parameter>& parameters = op->signature.parameters();
  std::ranges::stable_sort(result.worst->inputs, {}, [&](const auto& input) {
    return std::ranges::find(parameters, input.first, &Parameter::name);
  });
}

Shard shard_of(const Json& json, const PackedReport& report) {
  Shard shard{json.at("index"), json.at("count"), json.at("run"), json.at("calls"), json.at("places")};
  const auto is_outside = [&](std::int64_t place) { return place < 0 || place >= shard.calls; };
  if (shard.index < 1 || shard.index > shard.count || shard.places.size() != report.results.size() ||
      std::ranges::any_of(shard.places, is_outside))
    reject("its shard does not fit its results");
  return shard;
}

std::optional<RunRecord> run_record_of(const Json& json, const PackedReport& report) {
  if (json.is_null()) return std::nullopt;
  RunRecord run_record{
      settings_in(report, json.at("thresholds")), {}, json.at("inputs"), json.at("left_out")};
  const Json& selection = json.at("selection");
  run_record.selection.config = text_of(selection, "config");
  selection.at("direction").get_to(run_record.selection.direction);
  for (const auto& [name, list] : kSelectionLists) selection.at(name).get_to(run_record.selection.*list);
  if (run_record.inputs.size() != report.results.size()) reject("its ledger does not fit its results");
  return run_record;
}

PackedReport report_of(const SavedCheck& saved) {
  const Json& document = saved.document();
  PackedReport report;
  report.input = text_of(document, "input");
  report.standard = text_of(document, "standard");
  report.reference = text_of(document, "reference");
  report.instruction_set = text_of(document, "instruction_set");
  report.processor = text_of(document, "processor");
  report.started = text_of(document, "started");
  report.dtype = text_of(document, "dtype");
  document.at("seed").get_to(report.seed);
  document.at("notes").get_to(report.notes);
  for (const Json& backend : document.at("backends"))
    report.backends.push_back({text_of(backend, "name"), text_of(backend, "version")});
  const Json& summary = document.at("summary");
  summary.at("calls").get_to(report.calls);
  summary.at("not_selected").get_to(report.not_selected);
  summary.at("resumed").get_to(report.resumed);
  summary.at("seconds").get_to(report.seconds);
  saved.for_each_result([&](Result result) {
    order_inputs(result);
    report.results.push_back(std::move(result));
  });
  if (const Json& shard = member(document, "shard"); !shard.is_null()) report.shard = shard_of(shard, report);
  return report;
}

}  // namespace

PackedReport read_report(const std::filesystem::path& file) { return read_recorded_report(file).report; }

RecordedReport read_recorded_report(const std::filesystem::path& file) {
  if (is_run_folder(file)) return {merge_ranks({file}), std::nullopt};
  if (is_rank_journal(file)) return {read_rank(file), std::nullopt};
  std::string cause;
  try {
    const SavedCheck check(file);
    RecordedReport saved{report_of(check), std::nullopt};
    saved.run_record = run_record_of(member(check.document(), "ledger"), saved.report);
    return saved;
  } catch (const Error& error) {
    cause = error.what();
  } catch (const Json::exception& error) {
    cause = fmt::format("it is not as opcheck writes it ({})", cause_of(error));
  }
  reject("{}: {}. Write it with `opcheck --input DUMP --json FILE`", file.string(), cause);
}

}  // namespace opcheck
