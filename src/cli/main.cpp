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

void add_selection_options(CLI::App& app, Options& options) {
  const auto add = [&](const char* flag, std::vector<std::string>& list, const char* type, const char* help) {
    add_list(app, flag, list, help)->type_name(type)->group("Selection");
  };
  add("--op", options.ops, "NAMES",
      "Only these operators, such as GELU,linear; for a plain folder, its operator");
  add("--id", options.ids, "ID", "Only the calls with this id; * matches anything");
  add("--include", options.includes, "NAMES", "Allow list of operators, APIs or ids");
  add("--exclude", options.excludes, "NAMES", "Deny list, which wins");
  add_path(app, "--config", options.config, "msProbe's JSON with a white_list and a black_list")
      ->group("Selection");
  add("--module", options.modules, "PATHS", "Only the calls in these modules, such as encoder.layers.*.mlp");
  add("--step", options.steps, "NUMBERS", "Only these steps, such as 0,2-4");
  add("--rank", options.ranks, "NUMBERS", "Only these ranks");
  app.add_option("--direction", options.direction, "forward, backward or both")
      ->type_name("WAY")
      ->group("Selection");
  add("--operation-ids", options.operation_ids, "IDS",
      "Only these ATB operations and those in them, such as 2_0");
  add("--operation-name", options.operation_names, "TEXTS",
      "Only the calls whose name contains one of these");
  app.add_flag("-f,--unique", options.unique, "Skip calls that repeat an earlier one's attributes and shapes")
      ->group("Selection");
}

void add_report_options(CLI::App& app, Invocation& invocation) {
  add_path(app, "--csv", invocation.csv, "Write every result as CSV; - is standard output");
  add_path(app, "--html", invocation.html, "Write one page with findings, plots and every result");
  app.add_option("--color", invocation.colour, "auto, always or never")->type_name("WHEN");
  app.add_flag("-v,--verbose", invocation.verbose, "Show every result, not one screen");
}

void add_fail_on(CLI::App& app, Invocation& invocation) {
  app.add_option("--fail-on", invocation.fail_on, "fail, or warn to let warnings fail the run")
      ->type_name("VERDICT");
}

void add_check_options(CLI::App& app, Invocation& invocation) {
  Options& options = invocation.options;
  add_path(app, "-i,--input", options.input, "An msProbe dump, or a folder of input_N and output_N tensors")
      ->type_name("PATH");
  add_selection_options(app, options);
  add_list(app, "--attr", options.attributes, "An attribute that the dump does not record, such as eps=1e-6")
      ->type_name("NAME=VALUE");
  add_list(app, "--backend", options.backends,
           "captured, onednn, eigen (default: captured, or onednn without outputs)")
      ->type_name("NAMES");
  app.add_option("--dtype", options.dtype,
                 "Replay with floating-point inputs converted to this, such as bf16")
      ->type_name("NAME");
  app.add_option("--seed", options.seed, "Seed of the inputs generated from statistics (default: 0)")
      ->type_name("N");
  app.add_option("--reference", options.reference, "auto, fp32, fp64 or mpfr (default: auto)")
      ->type_name("NAME");
  app.add_option("--mpfr-bits", options.mpfr_bits, "Precision of MPFR (default: 128)")->type_name("N");
  app.add_option("--standard", options.standard, "budget, tolerance, ulp, msprobe or msit (default: budget)")
      ->type_name("NAME");
  add_threshold_options(app, options);
  add_fail_on(app, invocation);
  app.add_option("--threads", options.threads, "Threads to use (default: all cores)")->type_name("N");
  app.add_option("--isa", options.instruction_set, "auto, avx512, avx2 or portable, for the reference")
      ->type_name("NAME");
  add_path(app, "--resume", options.resume, "Keep a journal in this file, and go on from it if it exists");
  app.add_flag("--details", options.details, "Add msProbe's measures of each output, which `versus` needs");
  add_path(app, "-o,--output", invocation.output, "Write msProbe's two CSV files and the JSON report here")
      ->type_name("FOLDER");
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
  CLI::App& versus = *app.add_subcommand("versus", "Judge one device's JSON report against another's");
  CLI::App& report = *app.add_subcommand("report", "Turn a saved JSON report into any format");
  CLI::App& ops = *app.add_subcommand("ops", "List the operators, and the backends that run them");
  CLI::App& thresholds = *app.add_subcommand("thresholds", "Print the table of thresholds");
  CLI::App& extract =
      *app.add_subcommand("extract", "Write the failing calls to the folder -o, as a small dump");
  for (CLI::App* command : {&app, &check, &extract}) add_check_options(*command, invocation);
  add_path(versus, "-i,--input", invocation.options.input,
           "The report of the device under test, with --details");
  add_path(versus, "--golden", invocation.golden, "The report of the trusted device, with --details");
  add_path(report, "-i,--input", invocation.options.input, "A report that --json wrote");
  add_fail_on(report, invocation);
  for (CLI::App* command : {&app, &check, &versus, &report}) add_report_options(*command, invocation);
  add_threshold_options(thresholds, invocation.options);
  ops.add_flag("-v,--verbose", invocation.verbose, "Also list every spelling");
  for (CLI::App* command : {&app, &check, &extract, &versus, &report, &ops, &thresholds})
    add_path(*command, "--json", invocation.json, "Write the result as JSON; - is standard output");

  // CLI11 takes the last argument first.
  std::vector<std::string> arguments;
  for (int i = argc - 1; i > 0; --i) arguments.push_back(own_spelling(argv[i]));
  try {
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    reject("{}. `opcheck --help` lists the options", error.what());
  }
  if (versus.parsed()) return run_versus(invocation);
  if (report.parsed()) return run_report(invocation);
  if (ops.parsed()) return run_ops(invocation);
  if (thresholds.parsed()) return run_thresholds(invocation);
  if (invocation.options.input.empty())
    reject(
        "name a dump with --input, as in `opcheck --op GELU --input dump/`. `opcheck --help` lists the "
        "options");
  return extract.parsed() ? run_extract(invocation) : run_check(invocation);
}

}  // namespace

void show(const Invocation& invocation, const std::string& text) {
  const bool taken = invocation.json == "-" || invocation.csv == "-" || invocation.html == "-";
  std::fputs(text.c_str(), taken ? stderr : stdout);
}

}  // namespace opcheck::cli

int main(int argc, char** argv) {
#ifdef __GLIBC__
  // Blocks of a few megabytes come and go all the time; handing each back to the kernel costs page faults.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);  // NOLINT(concurrency-mt-unsafe): no thread has started
  mallopt(M_TRIM_THRESHOLD, 64 << 20);  // NOLINT(concurrency-mt-unsafe): no thread has started
#endif
  try {
    return opcheck::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "opcheck: %s\n", opcheck::printable(error.what()).c_str());
    return opcheck::cli::kBadUsage;
  }
}
