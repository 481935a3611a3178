#pragma once

// The options of `opcheck run`. The program reads them to find Python, and the extension module to follow
// them.

#include <optional>

#include "cli/commands.hpp"

namespace opcheck::cli {

inline constexpr const char* kRunSummary = "Check a PyTorch script as it runs, with no dump";

/// What only `opcheck run` takes. The Python package applies the filters.
struct RunChoices {
  std::filesystem::path folder = "opcheck-run";
  std::vector<std::string> tokens;
  std::vector<std::string> kernel_references;
  std::int64_t every = 1;
  bool complete = false;
  std::string max_disk = "1GB";
  bool is_module = false;
  std::vector<std::string> script;  ///< With its arguments
};

struct RunRequest {
  Invocation invocation;
  RunChoices choices;
};

void add_run_options(const Flags& flags, Invocation& invocation, RunChoices& choices);

/// From the words after `run`. Nothing if it only printed the help. An Error for bad usage.
std::optional<RunRequest> parse_run(const std::vector<std::string>& arguments);

}  // namespace opcheck::cli
