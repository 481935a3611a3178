#pragma once

#include <map>
#include <optional>
#include <string>

#include "backends/worker/arena.hpp"
#include "backends/worker/file_list.hpp"

namespace opcheck::worker {

/// A worker over a whole run: it is started again whenever it is lost, until that is plainly in vain.
class Session {
 public:
  /// An Error if the worker does not become ready.
  explicit Session(Launch launch);

  [[nodiscard]] const Launch& launch() const { return launch_; }
  [[nodiscard]] const Reply& greeting() const { return greeting_; }
  [[nodiscard]] SharedMemory& memory() { return memory_; }
  [[nodiscard]] const FileList& file_list() const { return file_list_; }

  /// Runs a call whose tensors are in place. Unsupported if it is declined, and an Error unless it is done.
  Reply run(const Replay& replay, const Layout& layout);

 private:
  /// Losses since the last call that was done.
  struct Streak {
    int weight = 0;
    std::string last;
  };

  Reply start_process();
  Reply exchange(std::string_view request, Index memory_size, double seconds);
  void show_printed();
  [[noreturn]] void lose(const std::string& op, const std::string& message, int weight);

  Launch launch_;
  SharedMemory memory_;
  FileList file_list_;
  std::optional<Process> process_;
  std::chrono::system_clock::time_point busy_since_;  ///< The start of the process, or of its latest call
  int memory_of_process_ = -1;                        ///< The descriptor that it was started with
  std::size_t shown_ = 0;
  Index requests_ = 0;
  Streak streak_;
  std::map<std::string, Streak> streak_of_operator_;
  Reply greeting_;
};

}  // namespace opcheck::worker
