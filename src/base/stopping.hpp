#pragma once

// How the program ends on a signal or at its memory limit: at once, and without leaving unfinished files.

#include <filesystem>
#include <mutex>
#include <string>

namespace opcheck {

/// Only a program calls this, never the library. SIGINT, SIGTERM, SIGHUP and reaching memory::limit() then
/// remove every Temporary, and end the process. A closed pipe or a limit on file size makes a write fail.
void install_stop_handlers();

/// A sentence to print when such a signal ends the program.
void set_parting_advice(std::string advice);

/// Ends the process as the signal's default action would, so that a shell loop stops too.
[[noreturn]] void end_by_signal(int signal);

/// Hold this to make or rename a file. It never returns once the program is told to stop.
[[nodiscard]] std::unique_lock<std::mutex> hold_off_stop();

/// A name in a folder, new and hidden by default. The file or folder of that name is removed when this object
/// is destroyed, or when the program is stopped.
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
