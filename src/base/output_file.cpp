// The writing half of base/files.hpp.

#include "base/output_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/input_guard.hpp"
#include "base/streams.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const fs::path& path, std::string_view cause) {
  reject("{}: cannot write it: {}. Choose another place", path.string(), cause);
}

/// The file that `path` stands for, so that a link survives being written through. Its folder is made.
fs::path prepared(const fs::path& path) {
  std::error_code error;
  fs::path target = destination_of(path, error);
  if (error) cannot_write(path, error.value());
  if (!target.has_filename() || fs::is_directory(target, error)) refuse(path, "it is a folder");
  const auto lock = hold_off_stop();
  fs::create_directories(target.parent_path(), error);
  if (error) cannot_write(path, error.value());
  return target;
}

/// What would let a new file be made, and then keep it from being renamed.
void require_replaceable(const fs::path& path) {
  const fs::path target = prepared(path);
  struct statx file {};
  if (statx(AT_FDCWD, target.c_str(), 0, STATX_UID, &file) != 0) {
    if (errno == ENAMETOOLONG) cannot_write(path, errno);
    return;
  }
  if ((file.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0)
    refuse(path, "it is mounted by itself, not with its folder, so it cannot be replaced");
  if ((file.stx_attributes & (STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND)) != 0) cannot_write(path, EPERM);
  struct stat folder {};
  const uid_t user = geteuid();
  if (stat(target.parent_path().c_str(), &folder) == 0 && (folder.st_mode & S_ISVTX) != 0 && user != 0 &&
      user != file.stx_uid && user != folder.st_uid)
    refuse(path, "it belongs to another user");
}

/// As far as this user and the file system allow.
void copy_access(const fs::path& from, int to) {
  struct stat old {};
  if (stat(from.c_str(), &old) != 0) return;
  [[maybe_unused]] const bool kept =
      fchown(to, old.st_uid, old.st_gid) == 0 || fchown(to, static_cast<uid_t>(-1), old.st_gid) == 0;
  fchmod(to, old.st_mode & 0777U);
}

bool is_file_at(int descriptor, const fs::path& path) {
  struct stat opened {};
  struct stat named {};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

}  // namespace

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  require_not_input(path_);
  if (const std::optional<int> own = descriptor_named(path_)) {
    descriptor_ = fcntl(*own, F_DUPFD_CLOEXEC, 0);
  } else if (is_stream(path_)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    target_ = prepared(path_);
    const Temporary& partial = partial_.emplace(target_.parent_path());
    const auto lock = hold_off_stop();
    descriptor_ = open(partial.path().c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ >= 0) copy_access(target_, descriptor_);
  }
  if (descriptor_ < 0) cannot_write(path_, errno);
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::write(std::string_view content) const {
  if (!write_all(descriptor_, content)) cannot_write(path_, errno);
}

void OutputFile::commit() {
  if (!partial_) return;
  // Without this, a power cut could leave the new name on no content. EINVAL: the file system cannot do it.
  if (fsync(descriptor_) != 0 && errno != EINVAL) cannot_write(path_, errno);
  const auto lock = hold_off_stop();
  if (rename(partial_->path().c_str(), target_.c_str()) != 0) cannot_write(path_, errno);
}

// NFS shares a lock between machines only for a file that is open for writing, so the folder itself won't do.
FolderLock::FolderLock(const fs::path& file) {
  constexpr const char* kName = ".opcheck.lock";
  const fs::path folder = prepared(file).parent_path();
  const fs::path name = folder / kName;
  while (true) {
    descriptor_ = open(name.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (descriptor_ < 0) cannot_write(name, errno);
    fchmod(descriptor_, 0666);  // Other users may share the folder
    // Some network file systems have no locks, which is no reason to refuse them.
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
    if (is_file_at(descriptor_, name)) break;
    close(descriptor_);  // The last holder has removed it
  }
  lock_file_.emplace(folder, kName);
}

FolderLock::~FolderLock() {
  lock_file_.reset();
  close(descriptor_);
}

void require_writable(const fs::path& path) {
  if (const std::optional<int> own = descriptor_named(path)) {
    const int flags = fcntl(*own, F_GETFL);
    if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY) cannot_write(path, EBADF);
  } else if (is_stream(path)) {
    // Opening a pipe would wait for its reader, and closing it would end that reader.
    if (access(path.c_str(), W_OK) != 0) cannot_write(path, errno);
  } else {
    require_replaceable(path);
    OutputFile(path).write("\n");  // Permissions do not tell of a full disk, nor of what root cannot do
  }
}

void write_atomically(const fs::path& path, std::string_view content) {
  OutputFile file(path);
  file.write(content);
  file.commit();
}

AppendedFile::AppendedFile(fs::path path) : path_(std::move(path)) {
  if (is_stream(path_)) refuse(path_, "it is not a regular file");
  const fs::path target = prepared(path_);
  const auto lock = hold_off_stop();
  descriptor_ = open(target.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) cannot_write(path_, errno);
  // Some network file systems have no locks, which is no reason to refuse them.
  const bool is_locked = flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  if (is_locked || !is_file_at(descriptor_, target)) {
    close(descriptor_);
    refuse(path_, "another run is using it");
  }
}

AppendedFile::~AppendedFile() { close(descriptor_); }

void AppendedFile::append(std::string_view content) const {
  const off_t size = lseek(descriptor_, 0, SEEK_END);
  if (write_all(descriptor_, content)) return;
  const int error = errno;
  // A part that stayed would spoil what is added next.
  [[maybe_unused]] const int undone = ftruncate(descriptor_, size);
  cannot_write(path_, error);
}

}  // namespace opcheck
