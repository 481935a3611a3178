#include "base/json.hpp"
#include "opcheck/opcheck.hpp"
#include "report/formats.hpp"

namespace opcheck {
namespace {

OrderedJson or_null(const std::string& text) { return text.empty() ? OrderedJson() : OrderedJson(text); }

template <class T, class Convert>
OrderedJson or_null(const std::optional<T>& value, Convert convert) {
  return value ? OrderedJson(convert(*value)) : OrderedJson();
}

OrderedJson metrics_json(const Metrics& m) {
  return {{"elements", m.elements},
          {"beyond", m.beyond},
          {"unprovable", m.unprovable},
          {"max_ulp", json_number(m.max_ulp)},
          {"max_abs", json_number(m.max_abs)},
          {"max_rel", json_number(m.max_rel)},
          {"rms", json_number(m.rms)},
          {"cosine", json_number(m.cosine)},
          {"budget_used", json_number(m.budget_used)}};
}

OrderedJson worst_json(const WorstElement& w) {
  OrderedJson inputs = OrderedJson::object();
  for (const auto& [name, value] : w.inputs) inputs[name] = json_number(value);
  return {{"output", w.output},
          {"index", w.index},
          {"inputs", inputs},
          {"got", json_number(w.got)},
          {"exact", json_number(w.exact)},
          {"allowed", json_number(w.allowed)},
          {"ulp", json_number(w.ulp)}};
}

OrderedJson source_json(const SourceLine& s) {
  return {{"file", s.file}, {"line", s.line}, {"function", s.function}, {"code", s.code}};
}

OrderedJson result_json(const Result& r) {
  const auto same = [](int number) { return number; };
  return {{"id", r.id},
          {"op", r.op},
          {"backend", r.backend},
          {"verdict", to_string(r.verdict)},
          {"cause", or_null(r.cause)},
          {"message", or_null(r.message)},
          {"variant", or_null(r.variant)},
          {"dtype", or_null(r.dtype)},
          {"shape", r.dtype.empty() ? OrderedJson() : OrderedJson(r.shape)},
          {"implementation", or_null(r.implementation)},
          {"reference", or_null(r.reference)},
          {"metrics", or_null(r.metrics, metrics_json)},
          {"worst", or_null(r.worst, worst_json)},
          {"module", or_null(r.origin.module)},
          {"source", or_null(r.origin.source, source_json)},
          {"step", or_null(r.origin.step, same)},
          {"rank", or_null(r.origin.rank, same)},
          {"rerun", or_null(r.rerun)}};
}

}  // namespace

std::string json_report(const Report& report, int exit_status) {
  OrderedJson summary = {
      {"calls", report.calls}, {"not_selected", report.not_selected}, {"results", report.results.size()}};
  for (const Verdict verdict : kVerdicts) summary[std::string(to_string(verdict))] = report.count(verdict);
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
                            {"instruction_set", report.instruction_set},
                            {"backends", backends},
                            {"notes", report.notes},
                            {"summary", summary},
                            {"results", OrderedJson::array()}};

  // One line for each result, so that a long report is never held as a tree, and reads well in grep and diff.
  std::string text = json_text(head);
  text.erase(text.rfind(']'));
  for (const Result& result : report.results) {
    text += &result == report.results.data() ? "\n  " : ",\n  ";
    text += result_json(result).dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
  }
  return text + "\n ]\n}\n";
}

}  // namespace opcheck
