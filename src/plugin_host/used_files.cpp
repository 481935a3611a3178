// Tells the checker which files a plugin uses. A function that the program defines takes the place of the C
// library's for every library too, so those at the end see what a plugin opens, and then pass the call on.

#include "plugin_host/used_files.hpp"

#include <dlfcn.h>
#include <linux/fcntl.h>  // The C library's header would declare the functions that are defined here
#include <sys/types.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <mutex>
#include <set>

#include "backends/worker/wire.hpp"
#include "base/loaded_libraries.hpp"

namespace opcheck::worker {
namespace {

/// It neither locks nor allocates, since an allocator or a signal handler may open files too.
void list_file(const char* path) {
  if (path == nullptr) return;
  const int error = errno;
  while (write(kFileListDescriptor, path, std::strlen(path) + 1) < 0 && errno == EINTR) continue;
  errno = error;
}

template <class Function>
Function* replaced(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int open_and_list(const char* function, const char* path, int flags, mode_t mode) {
  if ((flags & (O_WRONLY | O_TRUNC | O_EXCL)) == 0) list_file(path);
  return replaced<int(const char*, int, ...)>(function)(path, flags, mode);
}

void* fopen_and_list(const char* function, const char* path, const char* mode) {
  if (mode[0] == 'r') list_file(path);
  return replaced<void*(const char*, const char*)>(function)(path, mode);
}

}  // namespace

void list_new_libraries() {
  // Never destroyed, since a library may unload another while the program exits.
  static auto& mutex = *new std::mutex;
  static auto& listed = *new std::set<std::string>;
  const std::vector<std::string> libraries = loaded_libraries();
  const std::lock_guard lock(mutex);
  for (const std::string& library : libraries) {
    if (listed.insert(library).second) list_file(library.c_str());
  }
}

// Each label is the name under which libraries find the function.
int listing_open(const char* path, int flags, mode_t mode) __asm__("open");
int listing_open64(const char* path, int flags, mode_t mode) __asm__("open64");
void* listing_fopen(const char* path, const char* mode) __asm__("fopen");
void* listing_fopen64(const char* path, const char* mode) __asm__("fopen64");
int listing_dlclose(void* library) __asm__("dlclose");

int listing_open(const char* path, int flags, mode_t mode) {
  return open_and_list("open", path, flags, mode);
}

int listing_open64(const char* path, int flags, mode_t mode) {
  return open_and_list("open64", path, flags, mode);
}

void* listing_fopen(const char* path, const char* mode) { return fopen_and_list("fopen", path, mode); }

void* listing_fopen64(const char* path, const char* mode) { return fopen_and_list("fopen64", path, mode); }

int listing_dlclose(void* library) {
  list_new_libraries();
  return replaced<int(void*)>("dlclose")(library);
}

}  // namespace opcheck::worker
