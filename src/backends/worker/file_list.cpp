#include "backends/worker/file_list.hpp"

#include "base/input_guard.hpp"

namespace opcheck::worker {
namespace {

/// What lies there describes the machine or the moment, and differs in every run.
bool is_system_state(std::string_view path) {
  return path.starts_with("/proc/") || path.starts_with("/sys/") ||
         (path.starts_with("/dev/") && !path.starts_with("/dev/shm/"));
}

}  // namespace

void FileList::add(std::string_view paths, std::chrono::system_clock::time_point since) {
  const std::lock_guard lock(mutex_);
  for (std::size_t end = 0; (end = paths.find('\0')) != std::string_view::npos;
       paths.remove_prefix(end + 1)) {
    std::error_code error;
    const std::filesystem::path path = std::filesystem::absolute(paths.substr(0, end), error);
    if (error || is_system_state(path.native()) || !known_.insert(path.native()).second) continue;
    note_input(path);
    files_.push_back({path.native(), since});
  }
}

std::vector<UsedFile> FileList::files(std::size_t first) const {
  const std::lock_guard lock(mutex_);
  return {files_.begin() + static_cast<std::ptrdiff_t>(first), files_.end()};
}

}  // namespace opcheck::worker
