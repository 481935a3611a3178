#include "opcheck/opcheck.hpp"
#include "report/check/views.hpp"

namespace opcheck {

Document check_document(const Report& report, const ExitPolicy& policy, const RunRecord* run_record) {
  const int status = report.exit_status(policy);
  const auto write_json = [&report, status, run_record](JsonWriter& json) {
    json.members({{"schema", kJsonSchema}, {"opcheck", version()}});
    write_check_json(report, status, run_record, json);
  };
  return {.exit_status = status,
          .error = status == 2
                       ? report.input + ": nothing in it could be checked. The reasons are listed above"
                       : "",
          .text = [&report](const TerminalStyle& style) { return terminal_report(report, style); },
          .json = write_json,
          .csv = [&report](const CsvWriter& csv) { write_check_csv(report, csv); },
          .page = [&report, status] { return check_page(report, status); },
          .junit = [&report, policy] { return check_junit(report, policy); },
          .msprobe_tables = [&report] { return msprobe_tables(report); }};
}

}  // namespace opcheck
