#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "opcheck/error.hpp"
#include "opcheck/report.hpp"

namespace opcheck {

/// Each member means what the command-line option of that name does: see docs/usage.md.
struct Options {
  std::filesystem::path input;
  std::vector<std::string> ops;
  std::vector<std::string> ids;
  std::vector<std::string> includes;
  std::vector<std::string> excludes;
  std::filesystem::path config;
  std::vector<std::string> modules;
  std::vector<std::string> steps;  ///< Each a list of numbers and ranges, such as "0,2-4"
  std::vector<std::string> ranks;
  std::string direction = "both";
  std::vector<std::string> operation_ids;
  std::vector<std::string> operation_names;
  bool unique = false;
  std::vector<std::string> attributes;  ///< Each "name=value"
  std::vector<std::string> backends;
  std::string dtype;  ///< Empty for the recorded one
  std::int64_t seed = 0;
  bool details = false;
  std::filesystem::path resume;
  std::string reference = "auto";
  int mpfr_bits = 128;
  std::string standard = "budget";
  std::filesystem::path thresholds;
  std::vector<std::string> threshold_overrides;  ///< Each "name=value", for every dtype and operator
  int threads = 0;                               ///< 0 uses every core
  std::string instruction_set = "auto";
  std::string program = "opcheck";  ///< How rerun commands name the program

  /// Told of each finished call, by one thread at a time.
  std::function<void(std::int64_t done, std::int64_t total)> progress;

  std::string python = "python3";  ///< The interpreter of the backends that need one
  double timeout = 120;            ///< Seconds for one call in a worker or plugin; 0 for no limit
  int repeat = 1;
  std::string shard;                     ///< "I/N" or "auto"; empty for the whole run
  std::vector<std::string> file_dtypes;  ///< Each "dtype" or "name=dtype"
  std::vector<std::string> files;        ///< Each "name=argument"
  std::string device;                    ///< Empty for the one that the dump records
  bool sample = false;
};

/// Checks every selected call. Throws Error for bad options or an unreadable dump; a call that is broken
/// by itself becomes a result with the verdict `error`.
Report check(const Options& options);

std::string_view version();

}  // namespace opcheck

#ifdef OPCHECK_RUNTIME_FOLDER
/// Where workers find their files. The CMake target sets it as your program is built, so an install can move.
// NOLINTNEXTLINE(misc-definitions-in-headers): it is weak
extern "C" [[gnu::weak, gnu::used]] const char* const opcheck_runtime_folder = OPCHECK_RUNTIME_FOLDER;
#endif
