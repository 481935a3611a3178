#include "runner/check/check.hpp"
#include "base/errors.hpp"
#include "cli/output.hpp"
#include "report/check/views.hpp"

namespace opcheck::cli {

Run check_command(const Flags& flags, Invocation& invocation) {
  add_check_options(flags, invocation);
  flags.add("-o,--output", &invocation.output, "FOLDER",
            "Write msProbe's two CSV files and the JSON report here");
  flags.add_switch("--sample", invocation.options.sample,
                   "Check a sample of each large call, and all of it if that is suspicious");
  add_shard_option(flags, invocation);
  add_report_options(flags, invocation);
  add_junit_option(flags, invocation);
  return [&invocation] {
    if (invocation.options.input.empty())
      reject(
          "name a dump with --input, as in `opcheck --op GELU --input dump/`. `opcheck --help` lists the "
          "options");
    name_outputs_for_shard(invocation);
    advise_resuming(invocation.options);
    const auto run_record = invocation.options.shard.empty() ? nullptr : std::make_unique<RunRecord>();
    return publish(invocation, [&] {
      Options options = with_progress_bar(invocation.options);
      options.details = options.details || !invocation.output.empty();
      return check_document(check_and_visit(options, nullptr, run_record.get()), invocation.policy,
                            run_record.get());
    });
  };
}

}  // namespace opcheck::cli
