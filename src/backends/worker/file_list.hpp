#pragma once

#include <chrono>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "backends/backend.hpp"

namespace opcheck::worker {

/// The files that the processes of one worker have loaded, read or looked for.
class FileList {
 public:
  /// Each of the paths ends in a zero byte. None of those files was read before `since`.
  void add(std::string_view paths, std::chrono::system_clock::time_point since);

  /// For any thread.
  [[nodiscard]] std::vector<UsedFile> files(std::size_t first) const;

 private:
  std::set<std::string> known_;
  mutable std::mutex mutex_;
  std::vector<UsedFile> files_;
};

}  // namespace opcheck::worker
