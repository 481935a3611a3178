// Preloaded into opcheck by the tests, so that a fault comes at the same moment in every run.
//   MAPPED=name  DAMAGE=how  each time that this file is mapped or read, it is "emptied", "halved", "clipped"
//                            by 4 bytes, or "rewritten" at its end. SPARED=N leaves the first N times alone
//   ON_SYNC=N                fsync meets signal N, or fails with errno -N. SPARED counts these too
//   SLOW_SYNC=N              fsync takes N milliseconds more
//   NO_SHARED_MEMORY=1       the system has no pages to spare
//   THREADS=N                each process may start N threads

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTBEGIN(concurrency-mt-unsafe,readability-inconsistent-declaration-parameter-name)

static int number(const char* name) { return getenv(name) ? (int)strtol(getenv(name), NULL, 10) : 0; }

static int is_due(void) {
  static atomic_int seen;
  return seen++ >= number("SPARED");
}

static void damage(int descriptor, off_t size) {
  char link[64];
  char path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, getenv("MAPPED")) || !is_due()) return;
  const char* how = getenv("DAMAGE");
  const int file = open(path, O_WRONLY);
  const int failed = strcmp(how, "rewritten") == 0 ? pwrite(file, "\0\0\0\0", 4, size - 4) != 4
                     : strcmp(how, "clipped") == 0 ? ftruncate(file, size - 4)
                     : strcmp(how, "halved") == 0  ? ftruncate(file, size / 2)
                                                   : ftruncate(file, 0);
  if (failed) abort();
  close(file);
}

void* mmap(void* address, size_t size, int protection, int flags, int descriptor, off_t offset) {
  void* start = mmap64(address, size, protection, flags, descriptor, offset);
  if (descriptor >= 0 && getenv("MAPPED")) damage(descriptor, (off_t)size);
  return start;
}

ssize_t pread(int descriptor, void* to, size_t size, off_t offset) {
  if (offset == 0 && getenv("MAPPED")) damage(descriptor, (off_t)size);
  return pread64(descriptor, to, size, offset);
}

int fsync(int descriptor) {
  usleep(1000 * number("SLOW_SYNC"));
  const int fault = number("ON_SYNC");
  if (fault == 0 || !is_due()) return fdatasync(descriptor);
  if (fault > 0) {
    kill(getpid(), fault);
    for (;;) pause();
  }
  errno = -fault;
  return -1;
}

int fallocate(int descriptor, int mode, off_t offset, off_t size) {
  if (!number("NO_SHARED_MEMORY")) return fallocate64(descriptor, mode, offset, size);
  errno = ENOSPC;
  return -1;
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                   void* argument) {
  static atomic_int started;
  if (getenv("THREADS") && started++ >= number("THREADS")) return EAGAIN;
  __typeof__(pthread_create)* create = NULL;
  *(void**)&create = dlsym(RTLD_NEXT, "pthread_create");
  return create(thread, attributes, body, argument);
}

// NOLINTEND(concurrency-mt-unsafe,readability-inconsistent-declaration-parameter-name)
