#include <fmt/core.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <optional>

#include "backends/backend.hpp"
#include "base/input_guard.hpp"
#include "base/mapping.hpp"
#include "base/memory.hpp"
#include "base/stopping.hpp"
#include "base/streams.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/run_request.hpp"
#include "reference/instruction_set.hpp"
#include "reference/mpfr_arithmetic.hpp"

namespace opcheck::cli {
namespace {

constexpr int kBadUsage = 2;

std::string versions() {
  std::string text = fmt::format("opcheck {} (MPFR {}", version(), mpfr_library_version());
  for (const Backend* backend : replay_backends())
    text += fmt::format(", {} {}", backend->name(), backend->version());
  return text + fmt::format(")\nInstruction set of the reference: {}", find_instruction_set("auto").name);
}

struct Command {
  const char* name;
  const char* summary;
  Run (*declare)(const Flags&, Invocation&);
};

constexpr auto kCommands = std::to_array<Command>({
    {"check", "Check a dump (the default command)", check_command},
    {"run", kRunSummary, run_command},
    {"sweep", "Try every input of a unary operator", sweep_command},
    {"extract", "Write the failing calls to the folder -o, as a small dump", extract_command},
    {"overflow", "Find where NaN or infinity first arises, and what underflows", overflow_command},
    {"monitor", "Find the first spike or NaN in the statistics of a training run", monitor_command},
    {"compare", "Find the call at which two runs part", compare_command},
    {"versus", "Judge one device's JSON report against another's", versus_command},
    {"regress", "Check a suite, and tell what got worse since a baseline", regress_command},
    {"merge", "Join the JSON reports of a run's shards", merge_command},
    {"advise", "Say which operators of an fp32 dump can run in fp16, bf16 or fp8", advise_command},
    {"report", "Turn a saved JSON report into any format", report_command},
    {"env", "Show what differs between two captures, beside their kernels", env_command},
    {"show", "List a dump's calls, or look at one tensor", show_command},
    {"ops", "List the operators, and the backends that run them", ops_command},
    {"devices", "List the device profiles, and what each was checked against", devices_command},
    {"thresholds", "Print the table of thresholds", thresholds_command},
});

/// The commands that the build and the shells run, which --help leaves out.
std::optional<std::string> answer_for_tools(const Flags& program, const std::vector<std::string>& arguments) {
  if (arguments.empty()) return std::nullopt;
  if (arguments[0] == "__manual") return manual_page(program.interface());
  if (arguments[0] == "__complete")
    return completions(program.interface(), {arguments.begin() + 1, arguments.end()});
  return std::nullopt;
}

int run(int argc, char** argv) {
  Invocation invocation;
  invocation.options.program = argv[0];
  const Flags program(
      "Checks captured operator calls against a high-precision reference.",
      {{"Example", "opcheck --op GELU --input dump/"},
       {"Exit status", "0 no failure, 1 a failure, 2 bad usage or nothing to check, 3 an incomplete check."}},
      versions);
  std::vector<std::pair<Flags, Run>> choices;
  const auto offer = [&](const Flags& flags, const Command& command) {
    choices.emplace_back(flags, command.declare(flags, invocation));
    flags.add("--json", &invocation.json, "FILE", "Write the result as JSON; - is standard output");
    if (command.declare != run_command) add_memory_option(flags);
  };
  for (const Command& command : kCommands) offer(program.command(command.name, command.summary), command);
  offer(program, kCommands[0]);

  std::vector<std::string> arguments(argv + 1, argv + argc);
  if (const auto text = answer_for_tools(program, arguments)) {
    fmt::print("{}", *text);
    return 0;
  }
  for (std::string& argument : arguments) argument = own_spelling(argument);
  if (!program.parse(arguments)) return 0;
  declare_output("--json", invocation.json);
  return std::ranges::find_if(choices, [](const auto& choice) { return choice.first.was_chosen(); })
      ->second();
}

}  // namespace
}  // namespace opcheck::cli

int main(int argc, char** argv) {
#ifdef __GLIBC__
  // Blocks of a few megabytes come and go all the time; handing each back to the kernel costs page faults.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);  // NOLINT(concurrency-mt-unsafe): no thread has started
  mallopt(M_TRIM_THRESHOLD, 64 << 20);  // NOLINT(concurrency-mt-unsafe): no thread has started
#endif
  try {
    // Before the signals are set up, since the script would inherit that.
    if (argc > 1 && std::string_view(argv[1]) == "run") {
      opcheck::cli::start_run({argv + 2, argv + argc});
      return 0;
    }
    opcheck::reserve_standard_streams();
    opcheck::install_stop_handlers();
    opcheck::install_bus_error_handler();
    const int status = opcheck::cli::run(argc, argv);
    opcheck::flush_standard_output();
    return status;
  } catch (const opcheck::OutputClosed&) {
    opcheck::end_by_signal(SIGPIPE);
  } catch (const std::bad_alloc&) {
    std::fprintf(stderr, "opcheck: %s\n", opcheck::memory::kExhausted);
    return opcheck::cli::kBadUsage;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "opcheck: %s\n", opcheck::printable(error.what()).c_str());
    return opcheck::cli::kBadUsage;
  }
}
