#include "opcheck/opcheck.hpp"
#include "report/formats.hpp"
#include "runner/result_json.hpp"

namespace opcheck {

std::string json_report(const Report& report, int exit_status) {
  OrderedJson summary = {
      {"calls", report.calls}, {"not_selected", report.not_selected}, {"results", report.results.size()}};
  for (const Verdict verdict : kVerdicts) summary[std::string(to_string(verdict))] = report.count(verdict);
  summary["generated_inputs"] = report.generated();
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
                            {"dtype", or_null(report.dtype)},
                            {"seed", report.seed},
                            {"backends", backends},
                            {"notes", report.notes},
                            {"summary", summary},
                            {"results", OrderedJson::array()}};

  // One line for each result, so that a long report is never held as a tree, and reads well in grep and diff.
  std::string text = json_text(head);
  text.erase(text.rfind(']'));
  for (const Result& result : report.results) {
    text += &result == report.results.data() ? "\n  " : ",\n  ";
    text += json_line(result_json(result));
  }
  return text + "\n ]\n}\n";
}

}  // namespace opcheck
