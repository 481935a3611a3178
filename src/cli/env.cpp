#include "base/errors.hpp"
#include "cli/output.hpp"
#include "report/env/views.hpp"
#include "runner/selection.hpp"

namespace opcheck::cli {

Run env_command(const Flags& flags, Invocation& invocation) {
  Options& options = invocation.options;
  flags.add("first,-i,--input", &options.input, "PATH", "One dump");
  flags.add("second,--golden", &invocation.golden, "PATH", "The other");
  flags.add("--op", &options.ops, "NAME", "The operator, for folders of plain tensor files",
            operator_choices());
  add_file_dtype_option(flags, options);
  add_report_options(flags, invocation);
  return [&invocation, &options] {
    if (options.input.empty() || invocation.golden.empty())
      reject("name two dumps, as in `opcheck env npu/ gpu/`");
    return publish(invocation, [&] {
      DumpHints hints = hints_from(options);
      hints.traces = true;
      hints.one_of_two = true;
      const Dump first = read_dump(options.input, hints);
      const Dump second = read_dump(invocation.golden, hints);
      const std::string both = options.input.string() + " and " + invocation.golden.string();
      hints.file_dtypes.require_all_used(both);
      hints.file_names.require_all_used(both);
      EnvironmentComparison comparison = compare_environments(first, second);
      for (const Dump* dump : {&first, &second}) {
        comparison.unknown.insert(comparison.unknown.end(), dump->notes.begin(), dump->notes.end());
        for (const Call& call : dump->calls) {
          if (call.is_gap) comparison.unknown.push_back(call.obstacle->message);
        }
      }
      return environment_document(comparison, options.input.string(), invocation.golden.string());
    });
  };
}

}  // namespace opcheck::cli
