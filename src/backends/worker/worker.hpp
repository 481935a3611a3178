#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "opcheck/opcheck.hpp"

/// Backends whose kernels run in another process: docs/workers.md.
namespace opcheck::worker {

/// How to start a worker. Limits are in seconds, and may be infinite.
struct Launch {
  std::string name;
  std::vector<std::string> command;
  std::vector<std::string> environment;  ///< Each "NAME=value"
  std::string code_hash;                 ///< Of the user's own file; empty for a framework
  double start_limit = 0;
  double call_limit = 0;
  bool is_for_graphs = false;  ///< Its kernels may be named after the graphs of a dump

  [[nodiscard]] bool runs_users_code() const { return !code_hash.empty(); }
};

/// Nothing if `name` is not of a worker's form. An Error if it is, but a file is missing.
std::optional<Launch> launch_of(const std::string& name, const Options& options);

/// The command that runs a file of opcheck's Python package, such as "__main__.py", under --python.
std::vector<std::string> python_command(const std::string& file, const Options& options);

/// An Error if the worker does not start, or says that it cannot run here.
std::unique_ptr<Backend> start(const Launch& launch);

}  // namespace opcheck::worker
