#include "runner/versus/versus.hpp"

#include "base/errors.hpp"
#include "cli/output.hpp"
#include "report/check/views.hpp"

namespace opcheck::cli {

Run versus_command(const Flags& flags, Invocation& invocation) {
  flags.add("-i,--input", &invocation.options.input, "FILE",
            "The report of the device under test, with --details");
  flags.add("--golden", &invocation.golden, "FILE", "The report of the trusted device, with --details");
  add_report_options(flags, invocation);
  return [&invocation] {
    if (invocation.options.input.empty() || invocation.golden.empty())
      reject("name two JSON reports, as in `opcheck versus --input npu.json --golden gpu.json`");
    return publish(invocation, [&] {
      return check_document(judge_versus(invocation.options.input, invocation.golden), invocation.policy);
    });
  };
}

}  // namespace opcheck::cli
