#pragma once

// How the program ends when it is told to: at once, and without leaving unfinished files.

#include <filesystem>
#include <mutex>
#include <string>

namespace opcheck {

/// For a program, not for a library. SIGINT, SIGTERM and SIGHUP remove every Temporary before they end it.
/// A closed pipe and a limit on file size become errors of the write that meets them.
void take_over_signals();

/// A sentence to print when such a signal ends the program.
void set_parting_advice(std::string advice);

/// Ends the process as the signal's default action would, so that a shell loop stops too.
[[noreturn]] void end_by_signal(int signal);

/// Hold this to make or rename a file. It never returns once the program is told to stop.
[[nodiscard]] std::unique_lock<std::mutex> hold_off_stop();

/// A name in a folder, fresh and hidden by default. Whatever has that name is removed with this object, or by
/// a stop.
class Temporary {
 public:
  explicit Temporary(const std::filesystem::path& folder);
  Temporary(const std::filesystem::path& folder, const std::string& name);
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace opcheck
