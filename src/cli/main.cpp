#include <malloc.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "backends/backend.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "reference/mpfr_arithmetic.hpp"

namespace opcheck::cli {
namespace {

constexpr int kBadUsage = 2;

std::string versions() {
  std::string text = fmt::format("opcheck {} (MPFR {}", version(), mpfr_library_version());
  for (const Backend* backend : replay_backends())
    text += fmt::format(", {} {}", backend->name(), backend->version());
  return text + ")";
}

CLI::Option* add_path(CLI::App& app, const std::string& flags, std::filesystem::path& path,
                      const std::string& help) {
  return app
      .add_option_function<std::string>(
          flags, [&path](const std::string& text) { path = text; }, help)
      ->type_name("FILE");
}

/// An option that may be repeated, with one word each time.
CLI::Option* add_list(CLI::App& app, const std::string& flags, std::vector<std::string>& list,
                      const std::string& help) {
  return app.add_option(flags, list, help)->allow_extra_args(false);
}

void add_threshold_options(CLI::App& app, Options& options) {
  add_path(app, "--thresholds", options.thresholds, "Override thresholds by dtype and by operator");
  add_list(app, "--set", options.threshold_overrides,
           "Override one threshold everywhere, such as max_ulp=100")
      ->type_name("NAME=VALUE");
}

void add_check_options(CLI::App& app, Invocation& invocation) {
  Options& options = invocation.options;
  add_path(app, "-i,--input", options.input, "An msProbe dump, or a folder of input_N and output_N tensors")
      ->type_name("PATH");
  add_list(app, "--op", options.ops,
           "Only these operators, such as GELU,linear; for a plain folder, its operator")
      ->type_name("NAMES");
  add_list(app, "--id", options.ids, "Only the calls with this id; * matches anything")->type_name("ID");
  add_list(app, "--attr", options.attributes, "An attribute that the dump does not record, such as eps=1e-6")
      ->type_name("NAME=VALUE");
  add_list(app, "--backend", options.backends,
           "captured, onednn, eigen (default: captured, or onednn without outputs)")
      ->type_name("NAMES");
  app.add_option("--reference", options.reference, "auto, fp32, fp64 or mpfr (default: auto)")
      ->type_name("NAME");
  app.add_option("--mpfr-bits", options.mpfr_bits, "Precision of MPFR (default: 128)")->type_name("N");
  app.add_option("--standard", options.standard, "budget, tolerance or ulp (default: budget)")
      ->type_name("NAME");
  add_threshold_options(app, options);
  app.add_option("--fail-on", invocation.fail_on, "fail, or warn to let warnings fail the run")
      ->type_name("VERDICT");
  app.add_option("--threads", options.threads, "Threads to use (default: all cores)")->type_name("N");
  app.add_option("--isa", options.instruction_set, "auto, avx512, avx2 or portable, for the reference")
      ->type_name("NAME");
  add_path(app, "--csv", invocation.csv, "Write every result as CSV; - is standard output");
  app.add_option("--color", invocation.colour, "auto, always or never")->type_name("WHEN");
  app.add_flag("-v,--verbose", invocation.verbose, "Show every result, not one screen");
}

int run(int argc, char** argv) {
  Invocation invocation;
  invocation.options.program = argv[0];
  CLI::App app("Checks captured operator calls against a high-precision reference.", "opcheck");
  app.footer(
      "Example: opcheck --op GELU --input dump/\n"
      "Exit status: 0 no failure, 1 a failure, 2 bad usage or nothing checked, 3 some calls ended in error.");
  app.set_version_flag("--version", versions);
  app.require_subcommand(0, 1);
  CLI::App& check = *app.add_subcommand("check", "Check a dump (the default command)");
  CLI::App& ops = *app.add_subcommand("ops", "List the operators, and the backends that run them");
  CLI::App& thresholds = *app.add_subcommand("thresholds", "Print the table of thresholds");
  for (CLI::App* command : {&app, &check}) add_check_options(*command, invocation);
  add_threshold_options(thresholds, invocation.options);
  ops.add_flag("-v,--verbose", invocation.verbose, "Also list every spelling");
  for (CLI::App* command : {&app, &check, &ops, &thresholds})
    add_path(*command, "--json", invocation.json, "Write the result as JSON; - is standard output");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    reject("{}. `opcheck --help` lists the options", error.what());
  }
  if (ops.parsed()) return run_ops(invocation);
  if (thresholds.parsed()) return run_thresholds(invocation);
  if (invocation.options.input.empty())
    reject(
        "name a dump with --input, as in `opcheck --op GELU --input dump/`. `opcheck --help` lists the "
        "options");
  return run_check(invocation);
}

}  // namespace

void show(const Invocation& invocation, const std::string& text) {
  std::fputs(text.c_str(), invocation.json == "-" || invocation.csv == "-" ? stderr : stdout);
}

}  // namespace opcheck::cli

int main(int argc, char** argv) {
#ifdef __GLIBC__
  // Blocks of a few megabytes come and go all the time; handing each back to the kernel costs page faults.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
  try {
    return opcheck::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "opcheck: %s\n", opcheck::printable(error.what()).c_str());
    return opcheck::cli::kBadUsage;
  }
}
