#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "base/stopping.hpp"

namespace opcheck {

/// write_atomically() in pieces. Until commit(), a regular file stays as it was.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view content) const;
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path target_;
  std::optional<Temporary> partial_;  ///< None for a stream
  int descriptor_ = -1;
};

/// Runs that read a file and then replace it, or that choose a free name, hold this meanwhile, and so take
/// turns.
class FolderLock {
 public:
  /// Waits for the folder that holds `file`, or will.
  explicit FolderLock(const std::filesystem::path& file);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  std::optional<Temporary> lock_file_;
  int descriptor_ = -1;
};

}  // namespace opcheck
