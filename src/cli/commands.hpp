#pragma once

#include <filesystem>
#include <string>

#include "opcheck/opcheck.hpp"

namespace opcheck::cli {

/// Everything that the command line says. Each command returns the exit status.
struct Invocation {
  Options options;
  std::filesystem::path json;
  std::filesystem::path csv;
  std::filesystem::path html;
  std::filesystem::path output;  ///< A folder, for msProbe's tables
  std::filesystem::path golden;
  std::string fail_on = "fail";
  std::string colour = "auto";
  bool verbose = false;
};

int run_check(const Invocation& invocation);
int run_extract(const Invocation& invocation);
int run_versus(const Invocation& invocation);
int run_report(const Invocation& invocation);
int run_ops(const Invocation& invocation);
int run_thresholds(const Invocation& invocation);

/// An argument, with a flag of msProbe's or msit's turned into opcheck's. An Error if there is no such one.
std::string own_spelling(const std::string& argument);

/// Prints text for people, unless a machine-readable report goes to standard output.
void show(const Invocation& invocation, const std::string& text);

}  // namespace opcheck::cli
