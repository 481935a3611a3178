#include "base/streams.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

std::optional<int> descriptor_at(const fs::path& path) {
  const std::optional<int> number = number_after("", path.filename().string());
  std::error_code ignored;
  const bool is_own = number && (path.parent_path() == "/dev/fd" ||
                                 fs::equivalent(path.parent_path(), "/proc/self/fd", ignored));
  return is_own ? number : std::nullopt;
}

/// Where a chain of symbolic links ends, even if nothing is there yet, or its first link to a descriptor.
fs::path end_of_links(fs::path path) {
  constexpr int kMostLinks = 40;  // As for the kernel, which then reports the loop
  for (int links = 0; links < kMostLinks && !descriptor_at(path); ++links) {
    std::error_code error;
    const fs::path target = fs::read_symlink(path, error);
    if (error) break;
    path = path.parent_path() / target;
  }
  return path;
}

}  // namespace

void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);  // Writing to it still fails
  }
}

fs::path destination_of(const fs::path& path, std::error_code& error) {
  return fs::weakly_canonical(fs::absolute(end_of_links(path)), error);
}

std::optional<int> descriptor_named(const fs::path& path) {
  return path == "-" ? STDOUT_FILENO : descriptor_at(end_of_links(path));
}

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return descriptor_named(path) || fs::is_other(fs::status(path, ignored));
}

bool write_all(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = write(descriptor, content.data(), content.size());
    if (written >= 0) {
      content.remove_prefix(written);
    } else if (errno == EAGAIN) {  // Another user of the pipe has made it non-blocking
      pollfd room{descriptor, POLLOUT, 0};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

void cannot_write(const fs::path& path, int error) {
  const bool lacks_room = error == ENOSPC || error == EDQUOT || error == EFBIG;
  const std::string message =
      fmt::format("{}: cannot write it: {}. {}", path == "-" ? "standard output" : path.string(),
                  std::generic_category().message(error),
                  lacks_room ? "Make room, or choose another place" : "Choose another place");
  if (error == EPIPE && descriptor_named(path) == STDOUT_FILENO) throw OutputClosed(message);
  throw Error(message);
}

void flush_standard_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) cannot_write("-", errno);
}

}  // namespace opcheck
