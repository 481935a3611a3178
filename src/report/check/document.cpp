#include "opcheck/opcheck.hpp"
#include "report/check/views.hpp"

namespace opcheck {

Document check_document(PackedReport report, const ExitPolicy& policy, const RunRecord* run_record) {
  const auto kept = std::make_shared<const PackedReport>(std::move(report));
  const int status = kept->exit_status(policy);
  const auto write_json = [=](JsonWriter& json) {
    json.members({{"schema", kJsonSchema}, {"opcheck", version()}});
    write_check_json(*kept, status, run_record, json);
  };
  return {.exit_status = status,
          .error = status == 2
                       ? kept->input + ": nothing in it could be checked. The reasons are listed above"
                       : "",
          .text = [=](const TerminalStyle& style) { return terminal_report(*kept, style); },
          .json = write_json,
          .csv = [=](const CsvWriter& csv) { write_check_csv(*kept, csv); },
          .page = [=] { return check_page(*kept, status); },
          .junit = [=] { return check_junit(*kept, policy); },
          .msprobe_tables = [=] { return msprobe_tables(*kept); }};
}

}  // namespace opcheck
