#include "base/errors.hpp"
#include "cli/output.hpp"
#include "report/advise/views.hpp"

namespace opcheck::cli {

Run advise_command(const Flags& flags, Invocation& invocation) {
  struct Own {
    std::string dtype;
    bool unscaled = false;
    advise::Target limits;
  };
  const auto own = std::make_shared<Own>();
  Options& options = invocation.options;
  flags.add("-i,--input", &options.input, "PATH", "A dump of the model in fp32");
  flags.add("--dtype", &own->dtype, "NAME", "{choices}; fp8 means fp8_e4m3", {advise::target_names()});
  flags.add(
      "--tolerance", &own->limits.tolerance, "SHARE",
      "The error that one call may add (default: 0.0039 for fp16, 0.031 for bf16 and int8, 0.125 for fp8, "
      "fp6 and int4, 0.25 for fp4)");
  flags.add("--headroom", &own->limits.headroom, "FACTOR",
            "How much larger values may get on other inputs (default: 2)");
  flags.add("--loss-scale", &own->limits.loss_scale, "N",
            "Judge gradients as if multiplied by this power of two");
  flags.add_switch("--unscaled", own->unscaled, "Convert to fp8 without a scale for each tensor");
  add_selection_options(flags, options);
  flags.add("--attr", &options.attributes, "NAME=VALUE", "An attribute that the dump does not record");
  add_file_dtype_option(flags, options);
  add_threads_option(flags, options);
  add_report_options(flags, invocation);
  return [&invocation, &options, own] {
    if (options.input.empty()) reject("name a dump, as in `opcheck advise --input dump/ --dtype fp16`");
    const advise::Target target = advise::target_from(own->dtype, own->unscaled, own->limits);
    return publish(invocation,
                   [&] { return advice_document(advise::advise(with_progress_bar(options), target)); });
  };
}

}  // namespace opcheck::cli
