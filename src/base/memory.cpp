#include "base/memory.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <charconv>
#include <climits>
#include <cstdio>
#include <cstdlib>

namespace opcheck::memory {
namespace {

std::atomic<std::size_t> current_limit = kNoLimit;
std::atomic<std::int64_t> shared_bytes = 0;

std::size_t anonymous_bytes() {
  std::array<char, 128> text{};
  const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  const ssize_t length = read(file, text.data(), text.size());
  close(file);
  std::array<std::size_t, 3> pages{};
  const char* next = text.data();
  for (std::size_t& count : pages) {
    if (next < text.data() + length) next = std::from_chars(next, text.data() + length, count).ptr + 1;
  }
  const auto [mapped, resident, of_files] = pages;
  // The program is a mapped file itself, so a sandbox that shows none does not tell the two kinds apart.
  if (of_files == 0 || of_files > resident) return 0;
  return (resident - of_files) * static_cast<std::size_t>(getpagesize());
}

int open_in(const char* folder) {
  std::array<char, PATH_MAX> name{};
  std::snprintf(name.data(), name.size(), "%s/.opcheck-XXXXXX", folder);
  const int file = mkostemp(name.data(), O_CLOEXEC);
  if (file >= 0) unlink(name.data());
  return file;
}

}  // namespace

std::size_t limit() { return current_limit.load(std::memory_order_relaxed); }

void set_limit(std::size_t bytes) { current_limit = bytes; }

std::size_t in_use() { return anonymous_bytes() + static_cast<std::size_t>(shared_bytes.load()); }

void count_shared(std::int64_t bytes) { shared_bytes += bytes; }

int open_scratch_file() {
  const char* chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): nothing sets variables
  if (chosen != nullptr && *chosen != '\0') return open_in(chosen);
  // /tmp comes second, since it is often memory itself.
  const int file = open_in("/var/tmp");
  return file >= 0 ? file : open_in("/tmp");
}

bool grow_scratch_file(int descriptor, std::size_t bytes) {
  // An absurd request would fill the disk before it failed.
  struct statvfs disk {};
  if (fstatvfs(descriptor, &disk) != 0 || bytes > disk.f_bavail * disk.f_frsize / 2) return false;
  return posix_fallocate(descriptor, 0, static_cast<off_t>(bytes)) == 0;
}

}  // namespace opcheck::memory
