#pragma once

// Maps files, and detects those that shrink or are rewritten while they are read, so that no result computed
// from such a file is reported.

#include <sys/stat.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace opcheck {

struct MappedSource;

/// All the bytes of the open file `path`, valid while the pointer has an owner. Null, with errno set, on
/// failure.
std::shared_ptr<const char> hold_bytes(int descriptor, const std::filesystem::path& path,
                                       const struct stat& status);

/// Watches the files that this thread maps during its lifetime.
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

/// Reading past the end of a mapped file that has shrunk raises SIGBUS. After this call, it reads zeros and
/// marks the file as changed. Only a program calls this, once: the library installs no signal handler.
void install_bus_error_handler();

/// An Error if a file that any thread mapped has changed, and no FileWatch has reported that.
void require_steady_files();

}  // namespace opcheck
