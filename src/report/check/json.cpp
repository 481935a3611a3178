#include <set>

#include "report/check/device_summary.hpp"
#include "report/check/findings.hpp"
#include "report/check/loss_effects.hpp"
#include "report/check/unchecked_work.hpp"
#include "report/check/views.hpp"
#include "report/text_layout.hpp"
#include "runner/evidence_json.hpp"
#include "runner/result_json.hpp"

namespace opcheck {
namespace {

OrderedJson finding_json(const PackedReport& report, const LossEffects& effects,
                         const FindingGroup& finding) {
  std::size_t calls = 0;
  std::string last_id;  // The results of a call are neighbours
  std::set<std::string> backends;
  for (const std::size_t i : finding.results) {
    const Result result = report.results[i];
    if (calls == 0 || result.id != last_id) ++calls;
    last_id = result.id;
    backends.insert(result.backend);
  }
  const Result example = report.results[finding.example];
  return {{"op", example.op},
          {"direction", direction_of(example)},
          {"cause", or_null(example.cause)},
          {"verdict", to_string(example.verdict)},
          {"stock", or_null(example.stock)},
          {"calls", calls},
          {"backends", backends},
          {"loss_effect", or_null(effects.effect(finding.results))},
          {"relative_error", json_number(effects.relative_error(finding.results))},
          {"effect", or_null(effects.sentence(finding.results))},
          {"override", or_null(effects.effect(finding.results) ? override_line(example.op) : "")},
          {"example", finding.example},
          {"results", finding.results}};
}

OrderedJson unchecked_group_json(const PackedReport& report, const UncheckedGroup& group) {
  const Result largest = report.results[group.example];
  return {{"op", largest.op},
          {"direction", direction_of(largest)},
          {"calls", group.calls},
          {"share", group.share},
          {"reason", largest.message},
          {"concern", or_null(group.unchecked.concern)},
          {"remedy", group.unchecked.remedy},
          {"example", group.example}};
}

OrderedJson page_result_json(const Result& result) {
  OrderedJson json = result_json(result);
  OrderedJson kept = OrderedJson::object();
  json["worst"] = or_null(result.worst && result.verdict != Verdict::pass ? worst_line(result) : "");
  json["source"] = or_null(source_text(result.origin));
  for (const char* key :
       {"details", "reference", "step", "rank", "work", "unchecked", "device", "mode", "loss_noise"})
    json.erase(key);
  if (result.metrics) {
    for (const char* key : {"unprovable", "max_rel", "rms", "cosine", "relative_error"})
      json["metrics"].erase(key);
  }
  for (const auto& item : json.items()) {
    if (!item.value().is_null() && item.value() != false) kept[item.key()] = std::move(item.value());
  }
  return kept;
}

OrderedJson backends_json(const PackedReport& report) {
  OrderedJson backends = OrderedJson::array();
  for (const BackendInfo& backend : report.backends)
    backends.push_back({{"name", backend.name}, {"version", or_null(backend.version)}});
  return backends;
}

OrderedJson run_record_json(const RunRecord& run_record) {
  OrderedJson selection = {{"config", run_record.selection.config.string()},
                           {"direction", run_record.selection.direction}};
  for (const auto& [name, list] : kSelectionLists) selection[name] = run_record.selection.*list;
  return {{"thresholds", run_record.settings.thresholds},
          {"selection", selection},
          {"inputs", run_record.inputs},
          {"left_out", run_record.left_out}};
}

}  // namespace

void write_check_json(const PackedReport& report, int exit_status, const RunRecord* run_record,
                      JsonWriter& json) {
  OrderedJson summary = {
      {"calls", report.calls}, {"not_selected", report.not_selected}, {"results", report.results.size()}};
  for (const Verdict verdict : kVerdicts) summary[std::string(to_string(verdict))] = report.count(verdict);
  summary["generated_inputs"] = report.generated();
  summary["sampled"] = report.sampled();
  summary["work_checked"] = or_null(report.work_checked());
  const LossEffects effects(report);
  summary["loss_noise"] = or_null(effects.noise());
  summary["resumed"] = report.resumed;
  summary["exit_status"] = exit_status;
  summary["seconds"] = report.seconds;
  json.members({{"input", report.input},
                {"standard", report.standard},
                {"reference", report.reference},
                {"instruction_set", or_null(report.instruction_set)},
                {"processor", or_null(report.processor)},
                {"started", or_null(report.started)},
                {"dtype", or_null(report.dtype)},
                {"seed", report.seed},
                {"backends", backends_json(report)},
                {"notes", report.notes},
                {"summary", summary}});
  const std::vector<FindingGroup> findings = findings_of(report);
  json.list("findings", findings.size(),
            [&](std::size_t i) { return finding_json(report, effects, findings[i]); });
  const DeviceSummary devices(report);
  json.members({{"devices", devices.profiles}});
  json.list("modes", devices.modes.size(), [&](std::size_t i) -> OrderedJson {
    const auto& [mode, calls] = devices.modes[i];
    return {{"name", mode.name},
            {"calls", calls},
            {"error", json_number(mode.error)},
            {"turn_off", mode.turn_off}};
  });
  const std::vector<UncheckedGroup> unchecked = unchecked_work(report);
  json.list("unchecked", unchecked.size(),
            [&](std::size_t i) { return unchecked_group_json(report, unchecked[i]); });
  const std::vector<bool> with_evidence = results_with_plots(report, findings);
  json.list("results", report.results.size(), [&](std::size_t i) {
    const Result result = report.results[i];
    OrderedJson item = result_json(result);
    item["evidence"] = with_evidence[i] ? evidence_json(result.evidence) : OrderedJson();
    return item;
  });
  if (const auto& shard = report.shard) {
    json.line("shard", {{"index", shard->index},
                        {"count", shard->count},
                        {"run", shard->run},
                        {"calls", shard->calls},
                        {"places", shard->places}});
  }
  if (run_record != nullptr) json.line("ledger", run_record_json(*run_record));
}

void write_page_json(const PackedReport& report, JsonWriter& json) {
  const LossEffects effects(report);
  json.members({{"input", report.input}, {"backends", backends_json(report)}});
  const std::vector<FindingGroup> findings = findings_of(report);
  json.list("findings", findings.size(),
            [&](std::size_t i) { return finding_json(report, effects, findings[i]); });
  json.list("results", report.results.size(),
            [&](std::size_t i) { return page_result_json(report.results[i]); });
}

}  // namespace opcheck
