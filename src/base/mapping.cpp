#include "base/mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <map>
#include <mutex>
#include <new>
#include <tuple>

#include "base/errors.hpp"

namespace opcheck {

struct MappedSource {
  MappedSource(std::string file, const struct stat& then) : path(std::move(file)), status(then) {}

  /// Rewriting a file, or shortening it within its last page, raises no signal, so the times are compared.
  [[nodiscard]] bool has_changed() const {
    const auto stamp = [](const struct stat& s) {
      return std::tuple(s.st_ino, s.st_size, s.st_mtim.tv_sec, s.st_mtim.tv_nsec, s.st_ctim.tv_sec,
                        s.st_ctim.tv_nsec);
    };
    struct stat now {};
    return faulted || stat(path.c_str(), &now) != 0 || stamp(now) != stamp(status);
  }

  /// Mapping and unmapping cost more than copying a few pages, and hold up every other thread.
  [[nodiscard]] bool is_copied() const { return status.st_size <= 32 << 10; }

  [[nodiscard]] std::string message() const {
    return fmt::format(
        "{}: it changed, or its storage failed, while it was being read. Run again once nothing writes to it",
        path);
  }

  std::string path;
  struct stat status;
  std::atomic<bool> faulted = false;
  std::atomic<bool> watched = false;
  std::atomic<bool> reported = false;
};

namespace {

thread_local FileWatch* innermost_watch = nullptr;

class Mappings {
 public:
  /// Never destroyed, since a static object may hold a tensor.
  static Mappings& all() {
    static Mappings& mappings = *new Mappings;
    return mappings;
  }

  void add(char* start, MappedSource* source) {
    const std::lock_guard lock(mutex_);
    live_.emplace(start, source);
  }

  void remove(char* start, MappedSource& source) {
    const bool changed = is_unreported_change(source);
    const std::lock_guard lock(mutex_);
    live_.erase(start);
    if (changed && !unreported_) unreported_ = source.message();
  }

  std::optional<std::string> take_change() {
    const std::lock_guard lock(mutex_);
    for (const auto& [start, source] : live_) {
      if (is_unreported_change(*source) && !unreported_) unreported_ = source->message();
    }
    return std::exchange(unreported_, std::nullopt);
  }

  void install_handler() {
    struct sigaction action {};
    action.sa_sigaction = [](int, siginfo_t* fault, void*) { all().on_bus_error(*fault); };
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &earlier_action_);
  }

 private:
  static bool is_unreported_change(MappedSource& source) {
    return !source.watched && source.has_changed() && !source.reported.exchange(true);
  }

  void on_bus_error(const siginfo_t& fault) {
    const int error = errno;
    const bool was_sent = fault.si_code <= 0;
    if (was_sent || !zero_from(static_cast<char*>(fault.si_addr))) {
      sigaction(SIGBUS, &earlier_action_, nullptr);  // A fault recurs on return
      if (was_sent) raise(SIGBUS);
    }
    errno = error;
  }

  /// Replaces the rest of a mapping by zeros. Locking is safe in this handler, since the signal comes from
  /// reading mapped bytes, and no thread does that while it holds the lock.
  bool zero_from(char* address) {
    const std::lock_guard lock(mutex_);
    auto found = live_.upper_bound(address);
    if (found == live_.begin()) return false;
    const auto& [start, source] = *--found;
    char* page = address - reinterpret_cast<std::uintptr_t>(address) % page_size_;
    const std::ptrdiff_t rest = source->status.st_size - (page - start);
    if (rest <= 0 || source->is_copied()) return false;
    source->faulted = true;
    return mmap(page, rest, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page;
  }

  const std::uintptr_t page_size_ = sysconf(_SC_PAGESIZE);
  struct sigaction earlier_action_ {};
  std::mutex mutex_;
  std::map<char*, MappedSource*> live_;
  std::optional<std::string> unreported_;
};

char* copy_bytes(int descriptor, MappedSource& source) {
  const off_t size = source.status.st_size;
  auto* start = static_cast<char*>(operator new(size));
  for (off_t done = 0; done < size;) {
    const ssize_t count = pread(descriptor, start + done, size - done, done);
    if (count > 0) {
      done += count;
    } else if (count == 0 || errno != EINTR) {
      std::fill(start + done, start + size, 0);
      source.faulted = true;
      break;
    }
  }
  return start;
}

char* map_bytes(int descriptor, const MappedSource& source) {
  void* start = mmap(nullptr, source.status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  return start == MAP_FAILED ? nullptr : static_cast<char*>(start);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

std::shared_ptr<const char> hold_bytes(int descriptor, const std::filesystem::path& path,
                                       const struct stat& status) {
  const auto source = std::make_shared<MappedSource>(path.string(), status);
  char* start = source->is_copied() ? copy_bytes(descriptor, *source) : map_bytes(descriptor, *source);
  if (start == nullptr) return nullptr;
  if (innermost_watch != nullptr) {
    innermost_watch->sources_.push_back(source);
    source->watched = true;
  }
  Mappings::all().add(start, source.get());
  return {start, [source](char* bytes) {
            Mappings::all().remove(bytes, *source);
            if (source->is_copied()) {
              operator delete(bytes);
            } else {
              munmap(bytes, source->status.st_size);
            }
          }};
}

FileWatch::FileWatch() : outer_(std::exchange(innermost_watch, this)) {}

FileWatch::~FileWatch() {
  innermost_watch = outer_;
  for (const auto& source : sources_) source->watched = false;
}

std::optional<std::string> FileWatch::change() const {
  std::optional<std::string> first;
  for (const auto& source : sources_) {
    if (!source->has_changed()) continue;
    source->reported = true;
    if (!first) first = source->message();
  }
  return first;
}

void install_bus_error_handler() { Mappings::all().install_handler(); }

void require_steady_files() {
  if (const std::optional<std::string> change = Mappings::all().take_change()) throw Error(*change);
}

}  // namespace opcheck
