#include <fmt/core.h>

#include <set>

#include "opcheck/opcheck.hpp"
#include "report/findings.hpp"
#include "report/formats.hpp"
#include "report/ledger_json.hpp"
#include "report/unchecked_work.hpp"
#include "runner/evidence_json.hpp"
#include "runner/result_json.hpp"

namespace opcheck {
namespace {

OrderedJson finding_json(const Report& report, const FindingGroup& finding) {
  std::set<std::string> ids;
  std::set<std::string> backends;
  for (const std::size_t i : finding.results) {
    ids.insert(report.results[i].id);
    backends.insert(report.results[i].backend);
  }
  const Result& example = report.results[finding.example];
  return {{"op", example.op},
          {"direction", direction_of(example)},
          {"cause", or_null(example.cause)},
          {"verdict", to_string(example.verdict)},
          {"calls", ids.size()},
          {"backends", backends},
          {"example", finding.example},
          {"results", finding.results}};
}

OrderedJson unchecked_group_json(const Report& report, const UncheckedGroup& group) {
  const Result& largest = report.results[group.example];
  return {{"op", largest.op},
          {"direction", direction_of(largest)},
          {"calls", group.calls},
          {"share", group.share},
          {"reason", largest.message},
          {"concern", or_null(group.unchecked.concern)},
          {"remedy", group.unchecked.remedy},
          {"example", group.example}};
}

OrderedJson for_page(const Result& result, OrderedJson json) {
  OrderedJson kept = OrderedJson::object();
  if (result.verdict == Verdict::pass) json.erase("worst");
  for (const char* key : {"details", "reference", "step", "rank", "work", "unchecked"}) json.erase(key);
  if (result.metrics) {
    for (const char* key : {"unprovable", "max_rel", "rms", "cosine"}) json["metrics"].erase(key);
  }
  for (const auto& item : json.items()) {
    if (!item.value().is_null() && item.value() != false) kept[item.key()] = std::move(item.value());
  }
  return kept;
}

std::string document(const Report& report, int exit_status, JsonExtent extent, const OrderedJson& more) {
  OrderedJson summary = {
      {"calls", report.calls}, {"not_selected", report.not_selected}, {"results", report.results.size()}};
  for (const Verdict verdict : kVerdicts) summary[std::string(to_string(verdict))] = report.count(verdict);
  summary["generated_inputs"] = report.generated();
  const std::optional<double> checked = report.work_checked();
  summary["work_checked"] = checked ? OrderedJson(*checked) : OrderedJson();
  summary["resumed"] = report.resumed;
  summary["exit_status"] = exit_status;
  summary["seconds"] = report.seconds;
  OrderedJson backends = OrderedJson::array();
  for (const BackendInfo& backend : report.backends)
    backends.push_back({{"name", backend.name}, {"version", or_null(backend.version)}});
  const OrderedJson head = {{"schema", kJsonSchema},
                            {"opcheck", version()},
                            {"input", report.input},
                            {"standard", report.standard},
                            {"reference", report.reference},
                            {"instruction_set", or_null(report.instruction_set)},
                            {"processor", or_null(report.processor)},
                            {"started", or_null(report.started)},
                            {"dtype", or_null(report.dtype)},
                            {"seed", report.seed},
                            {"backends", backends},
                            {"notes", report.notes},
                            {"summary", summary},
                            {"findings", OrderedJson::array()}};

  // One line for each entry, so that a long report is never held as a tree, and reads well in grep and diff.
  std::string text = json_text(head);
  text.erase(text.rfind(']'));
  const std::vector<FindingGroup> findings = findings_of(report);
  for (const FindingGroup& finding : findings) {
    text += &finding == findings.data() ? "\n  " : ",\n  ";
    text += json_line(finding_json(report, finding));
  }
  text += "\n ],\n \"unchecked\": [";
  const std::vector<UncheckedGroup> unchecked = unchecked_work(report);
  for (const UncheckedGroup& group : unchecked) {
    text += &group == unchecked.data() ? "\n  " : ",\n  ";
    text += json_line(unchecked_group_json(report, group));
  }
  text += "\n ],\n \"results\": [";
  const std::vector<bool> with_evidence = illustrated(report, findings);
  for (std::size_t i = 0; i < report.results.size(); ++i) {
    const Result& result = report.results[i];
    OrderedJson json = result_json(result);
    json["evidence"] = with_evidence[i] ? evidence_json(result.evidence) : OrderedJson();
    if (extent == JsonExtent::page) json = for_page(result, std::move(json));
    text += i == 0 ? "\n  " : ",\n  ";
    text += json_line(json);
  }
  text += "\n ]";
  if (const auto& shard = report.shard; shard && extent == JsonExtent::whole) {
    text += ",\n \"shard\": ";
    text += json_line({{"index", shard->index},
                       {"count", shard->count},
                       {"run", shard->run},
                       {"calls", shard->calls},
                       {"places", shard->places}});
  }
  for (const auto& item : more.items())
    text += fmt::format(",\n \"{}\": {}", item.key(), json_line(item.value()));
  return text + "\n}\n";
}

}  // namespace

std::string json_report(const Report& report, int exit_status, JsonExtent extent) {
  return document(report, exit_status, extent, OrderedJson::object());
}

std::string json_report(const Report& report, int exit_status, const Ledger& ledger, OrderedJson more) {
  OrderedJson selection = {{"config", ledger.selection.config.string()},
                           {"direction", ledger.selection.direction}};
  for (const auto& [name, list] : kSelectionLists) selection[name] = ledger.selection.*list;
  more["ledger"] = {{"thresholds", ledger.settings.thresholds},
                    {"selection", selection},
                    {"inputs", ledger.inputs},
                    {"left_out", ledger.left_out}};
  return document(report, exit_status, JsonExtent::whole, more);
}

}  // namespace opcheck
