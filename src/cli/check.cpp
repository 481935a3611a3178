#include "base/errors.hpp"
#include "cli/output.hpp"

namespace opcheck::cli {

Run check_command(const Flags& flags, Invocation& invocation) {
  add_check_options(flags, invocation);
  flags.add("-o,--output", &invocation.output, "FOLDER",
            "Write msProbe's two CSV files and the JSON report here");
  add_report_options(flags, invocation);
  return [&invocation] {
    if (invocation.options.input.empty())
      reject(
          "name a dump with --input, as in `opcheck --op GELU --input dump/`. `opcheck --help` lists the "
          "options");
    return publish(invocation, [&] {
      Options options = invocation.options;
      options.details = options.details || !invocation.output.empty();
      options.progress = progress_bar();
      return check(options);
    });
  };
}

}  // namespace opcheck::cli
