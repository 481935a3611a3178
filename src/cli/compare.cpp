#include "base/errors.hpp"
#include "cli/output.hpp"
#include "report/compare/views.hpp"

namespace opcheck::cli {

Run compare_command(const Flags& flags, Invocation& invocation) {
  Options& options = invocation.options;
  const auto mapping = std::make_shared<std::filesystem::path>();
  flags.add("-i,--input", &options.input, "PATH", "The dump of the run under test");
  flags.add("--golden", &invocation.golden, "PATH", "The dump of the trusted run");
  flags.add("--mapping", mapping.get(), "FILE",
            "Names that differ between the runs; also msit's mapping file");
  flags.add("--step", &options.steps, "NUMBERS", "Only these steps of --input, such as 0,2-4");
  flags.add("--rank", &options.ranks, "NUMBERS", "Only these ranks of --input");
  flags.add("--op", &options.ops, "NAME", "The operator of plain folders", operator_choices());
  flags.add("--attr", &options.attributes, "NAME=VALUE", "An attribute that the dumps do not record");
  add_file_dtype_option(flags, options);
  add_judging_options(flags, invocation);
  add_report_options(flags, invocation);
  return [&invocation, mapping] {
    if (invocation.options.input.empty() || invocation.golden.empty())
      reject("name two dumps, as in `opcheck compare --input npu_dump --golden gpu_dump`");
    for (const std::filesystem::path& target : {invocation.json, invocation.csv, invocation.html}) {
      if (std::error_code error; equivalent(target, *mapping, error))
        reject("{}: that is the mapping, which opcheck never changes. Choose another", target.string());
    }
    return publish(invocation, [&] {
      const auto comparison =
          compare::compare_runs(with_progress_bar(invocation.options), invocation.golden, *mapping);
      Document document = compare::document_of(comparison);
      if (invocation.policy.allow_unchecked && document.exit_status == 3 && !comparison->incomplete)
        document.exit_status = 0;
      if (comparison->mismatched) {
        document.error = fmt::format("{} against {}: {}", invocation.options.input.string(),
                                     invocation.golden.string(), comparison->doubt);
      }
      return document;
    });
  };
}

}  // namespace opcheck::cli
