#pragma once

// A mapped file may shrink, or be rewritten, while it is read. What is gone then reads as zeros, and the file
// is named here, so that nothing computed from it counts.

#include <sys/stat.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace opcheck {

struct MappedSource;

/// All the bytes of the open file `path`, until the result's last copy goes. Null, with errno set, on
/// failure.
std::shared_ptr<const char> hold_bytes(int descriptor, const std::filesystem::path& path,
                                       const struct stat& status);

/// Answers for the files that this thread maps while it lives.
class FileWatch {
 public:
  FileWatch();
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;
  ~FileWatch();

  /// A message that names the first of them to have changed since it was mapped.
  [[nodiscard]] std::optional<std::string> change() const;

 private:
  friend std::shared_ptr<const char> hold_bytes(int, const std::filesystem::path&, const struct stat&);

  FileWatch* outer_;
  std::vector<std::shared_ptr<MappedSource>> sources_;
};

/// For a program. An Error if a file has changed while it was mapped, by any thread, and no FileWatch
/// answered for it.
void require_steady_files();

}  // namespace opcheck
