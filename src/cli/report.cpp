#include "base/errors.hpp"
#include "cli/output.hpp"
#include "report/check/views.hpp"

namespace opcheck::cli {

Run report_command(const Flags& flags, Invocation& invocation) {
  flags.add("-i,--input", &invocation.options.input, "PATH",
            "A report that --json wrote, or the folder of `opcheck run`");
  add_fail_on(flags, invocation);
  add_allow_unchecked(flags, invocation);
  add_report_options(flags, invocation);
  add_junit_option(flags, invocation);
  return [&invocation] {
    if (invocation.options.input.empty())
      reject("name a JSON report, as in `opcheck report --input report.json --html report.html`");
    return publish(invocation,
                   [&] { return check_document(read_report(invocation.options.input), invocation.policy); });
  };
}

}  // namespace opcheck::cli
