#include "base/errors.hpp"
#include "cli/output.hpp"
#include "report/overflow/views.hpp"

namespace opcheck::cli {

Run overflow_command(const Flags& flags, Invocation& invocation) {
  Options& options = invocation.options;
  flags.add("-i,--input", &options.input, "PATH", "A dump, with all its steps and ranks");
  flags.add("--step", &options.steps, "NUMBERS", "Only these steps, such as 0,2-4");
  flags.add("--op", &options.ops, "NAME", "For a plain folder, its operator", operator_choices());
  flags.add("--attr", &options.attributes, "NAME=VALUE", "An attribute that the dump does not record");
  add_file_dtype_option(flags, options);
  add_device_option(flags, options, "The device that made the dump, such as 910B (default: as recorded)");
  add_threads_option(flags, options);
  add_report_options(flags, invocation);
  return [&invocation] {
    if (invocation.options.input.empty()) reject("name a dump, as in `opcheck overflow --input dump/`");
    overflow::Findings findings;
    return publish(invocation, [&] {
      findings = overflow::find_overflow(invocation.options);
      return overflow::overflow_document(findings);
    });
  };
}

}  // namespace opcheck::cli
