#include "base/files.hpp"

#include <fcntl.h>
#include <iconv.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/errors.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

std::string last_error() { return std::generic_category().message(errno); }

[[noreturn]] void cannot_write(const fs::path& path, const std::string& cause) {
  reject("{}: cannot write it: {}. Choose another place", path.string(), cause);
}

bool write_all(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = write(descriptor, content.data(), content.size());
    if (written < 0 && errno != EINTR) return false;
    content.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(written, 0)));
  }
  return true;
}

/// Devices and pipes are written in place: renaming a file over one would destroy it.
bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(fs::status(path, ignored));
}

/// The file that a symbolic link stands for, so that the link survives being written through.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  if (error) cannot_write(path, error.message());
  return target;
}

std::string from_utf16(std::string_view bytes, const char* encoding) {
  std::string source(bytes);
  std::string text(bytes.size() * 2, '\0');
  char* in = source.data();
  char* out = text.data();
  std::size_t in_left = source.size();
  std::size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  const bool opened = reinterpret_cast<std::intptr_t>(converter) != -1;
  if (opened) {
    iconv(converter, &in, &in_left, &out, &out_left);
    iconv_close(converter);
  }
  if (in_left != 0) reject("it is neither UTF-8 nor valid UTF-16");
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

MappedFile map_file(const fs::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) {
    reject("{}", errno == ENOENT ? "the file is missing" : "cannot open it: " + last_error());
  }
  if (!S_ISREG(status.st_mode)) reject("it is not a regular file");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) reject("the file is empty");
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) reject("cannot map it: {}", last_error());  // NOLINT(performance-no-int-to-ptr)
  return {{static_cast<const char*>(start), size},
          std::shared_ptr<void>(start, [size](void* mapping) { munmap(mapping, size); })};
}

std::string read_text(const fs::path& path) {
  const MappedFile file = map_file(path);
  const std::string_view bytes = file.bytes;
  std::string text;
  if (bytes.starts_with("\xff\xfe") || (bytes.size() > 1 && bytes[0] != 0 && bytes[1] == 0)) {
    text = from_utf16(bytes, "UTF-16LE");
  } else if (bytes.starts_with("\xfe\xff") || (bytes.size() > 1 && bytes[0] == 0 && bytes[1] != 0)) {
    text = from_utf16(bytes, "UTF-16BE");
  } else {
    text = bytes;
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  return text;
}

void require_writable(const fs::path& path) {
  if (path == "-" || is_stream(path)) return;
  const fs::path target = resolved(path);
  std::error_code error;
  if (fs::is_directory(target, error)) cannot_write(path, "it is a folder");
  fs::create_directories(target.parent_path(), error);
  if (error) cannot_write(path, error.message());
  if (access(target.parent_path().c_str(), W_OK) != 0) cannot_write(path, last_error());
}

void write_atomically(const fs::path& path, std::string_view content) {
  if (path == "-" || is_stream(path)) {
    const Descriptor stream(path == "-" ? dup(STDOUT_FILENO) : open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (stream.get() < 0 || !write_all(stream.get(), content)) cannot_write(path, last_error());
    return;
  }
  require_writable(path);
  const fs::path target = resolved(path);
  const fs::path partial = target.parent_path() / fmt::format(".opcheck-{}-{}.partial", getpid(), gettid());
  unlink(partial.c_str());
  const Descriptor file(open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0 || !write_all(file.get(), content) || fsync(file.get()) != 0 ||
      rename(partial.c_str(), target.c_str()) != 0) {
    const std::string cause = last_error();
    unlink(partial.c_str());
    cannot_write(path, cause);
  }
}

AppendedFile::AppendedFile(fs::path path) : path_(std::move(path)) {
  if (path_ == "-" || is_stream(path_)) cannot_write(path_, "it is not a regular file");
  require_writable(path_);
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) cannot_write(path_, last_error());
  // Some network file systems have no locks, which is no reason to refuse them.
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(descriptor_);
    cannot_write(path_, "another run is using it");
  }
}

AppendedFile::~AppendedFile() { close(descriptor_); }

void AppendedFile::append(std::string_view content) const {
  if (!write_all(descriptor_, content)) cannot_write(path_, last_error());
}

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

}  // namespace opcheck
