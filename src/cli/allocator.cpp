// The program's malloc, which keeps it within --max-memory. It stands in front of glibc's, so it also serves
// oneDNN, Eigen and MPFR. What does not fit goes to mapped temporary files. If there can be none and small
// objects fill the limit, the program stops: an exception could be taken for one call's fault.

#include <cstdlib>

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define OPCHECK_SANITIZED
#endif
#endif

// The sanitizers have a malloc of their own.
#if defined(__GLIBC__) && !defined(OPCHECK_SANITIZED) && !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)

#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>

#include "base/memory.hpp"
#include "cli/spill_heap.hpp"

extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* memory, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);
void __libc_free(void* memory);
}

namespace opcheck::cli {
namespace {

constexpr std::size_t kLarge = SpillHeap::kLargestBlock;
constexpr std::size_t kLargest = std::size_t{1} << 56;
constexpr std::size_t kUsualAlignment = alignof(std::max_align_t);

/// It comes just before a large block.
struct Header {
  static constexpr std::size_t kMark = ~std::size_t{0};

  void* start;
  std::size_t length;  ///< From `start`
  std::size_t size;    ///< As asked for
  bool in_file;
  std::size_t mark = kMark;  ///< Where glibc keeps the size of a small one
};

std::atomic<std::size_t> last_in_use = 0;
std::atomic<std::size_t> allocated_since = 0;
std::atomic<std::size_t> large_in_memory = 0;
thread_local std::size_t allocated_by_thread = 0;
std::atomic<bool> spilling = false;
constinit SpillHeap spill_heap;

/// The bytes that may be allocated between two looks at the memory in use.
std::size_t stride() { return memory::limit() / 32; }

/// Beyond this, blocks go to files. Memory in use can leap by a huge page for each thread, whatever the
/// stride.
std::size_t nearly_full() { return memory::limit() - std::max<std::size_t>(4 * stride(), 10 << 20); }

[[noreturn]] void stop() {
  static std::mutex one_message;
  one_message.lock();
  std::fprintf(
      stderr,
      "opcheck: this needs more memory than --max-memory %zuM allows, so it has no result. Raise that, "
      "set TMPDIR to a folder on a disk with room, or use fewer --threads\n",
      memory::limit() >> 20U);
  _exit(2);
}

void look_at_memory() {
  const std::size_t most = memory::limit() - 2 * stride();
  last_in_use = memory::in_use();
  spilling = last_in_use > nearly_full();
  if (last_in_use <= most) return;
  malloc_trim(0);
  last_in_use = memory::in_use();
  if (last_in_use > most) stop();
}

inline void count(std::size_t size) {
  constexpr std::size_t kOverhead = 16;
  allocated_by_thread += size + kOverhead;
  if (allocated_by_thread < kLarge) [[likely]]
    return;
  const std::size_t total = allocated_since += allocated_by_thread;
  allocated_by_thread = 0;
  if (total < stride()) return;
  allocated_since = 0;
  look_at_memory();
}

/// A block is resident only once it is written, so those that are given out count on top of what is in use.
bool take_room(std::size_t length) {
  const std::size_t large = large_in_memory += length;
  if (last_in_use + large <= nearly_full() - 2 * stride()) return true;
  large_in_memory -= length;
  return false;
}

/// Null unless memory is nearly full.
void* spilled(std::size_t size) {
  return spilling.load(std::memory_order_relaxed) ? spill_heap.allocate(size) : nullptr;
}

void* allocate_large(std::size_t size, std::size_t alignment, bool zeroed) {
  void* start = nullptr;
  const std::size_t length = sizeof(Header) + alignment + size;
  bool in_file = false;
  if (size < kLargest && alignment < kLargest) {
    count(length);
    in_file = !take_room(length);
    start = in_file ? map_scratch_file(length) : zeroed ? __libc_calloc(1, length) : __libc_malloc(length);
    if (start == nullptr && !in_file) large_in_memory -= length;
  }
  if (start == nullptr) {
    errno = ENOMEM;
    return nullptr;
  }
  void* block = static_cast<Header*>(start) + 1;
  std::size_t space = length - sizeof(Header);
  std::align(alignment, size, block, space);
  static_cast<Header*>(block)[-1] = {start, length, size, in_file};
  return block;
}

/// Null for a small block.
const Header* header_of(void* block) {
  const bool large = block != nullptr && static_cast<const std::size_t*>(block)[-1] == Header::kMark;
  return large ? static_cast<const Header*>(block) - 1 : nullptr;
}

void release_large(Header header) {
  if (header.in_file) {
    munmap(header.start, header.length);
  } else {
    __libc_free(header.start);
    large_in_memory -= header.length;
  }
}

void* allocate_aligned(std::size_t alignment, std::size_t size) {
  if (size >= kLarge) return allocate_large(size, std::bit_ceil(std::max(alignment, kUsualAlignment)), false);
  count(size);
  return __libc_memalign(alignment, size);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" {

void* malloc(std::size_t size) noexcept {
  if (size >= kLarge) return allocate_large(size, kUsualAlignment, false);
  count(size);
  void* block = spilled(size);
  return block != nullptr ? block : __libc_malloc(size);
}

void* calloc(std::size_t items, std::size_t width) noexcept {
  std::size_t size = 0;
  if (__builtin_mul_overflow(items, width, &size)) size = kLargest;
  if (size >= kLarge) return allocate_large(size, kUsualAlignment, true);
  count(size);
  void* block = spilled(size);
  return block != nullptr ? std::memset(block, 0, size) : __libc_calloc(items, width);
}

void free(void* block) noexcept {
  if (spill_heap.holds(block)) return spill_heap.release(block);
  const Header* header = header_of(block);
  header != nullptr ? release_large(*header) : __libc_free(block);
}

std::size_t malloc_usable_size(void* block) noexcept {
  static const auto of_glibc =
      reinterpret_cast<std::size_t (*)(void*)>(dlsym(RTLD_NEXT, "malloc_usable_size"));
  if (spill_heap.holds(block)) return SpillHeap::room_of(block);
  const Header* header = header_of(block);
  return header != nullptr ? header->size : of_glibc(block);
}

void* realloc(void* block, std::size_t size) noexcept {
  if (size < kLarge && header_of(block) == nullptr && !spill_heap.holds(block)) {
    count(size);
    return __libc_realloc(block, size);
  }
  void* moved = malloc(size);
  if (moved == nullptr || block == nullptr) return moved;
  std::memcpy(moved, block, std::min(size, malloc_usable_size(block)));
  free(block);
  return moved;
}

void* memalign(std::size_t alignment, std::size_t size) noexcept { return allocate_aligned(alignment, size); }

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return allocate_aligned(alignment, size);
}

int posix_memalign(void** block, std::size_t alignment, std::size_t size) noexcept {
  if (!std::has_single_bit(alignment) || alignment < sizeof(void*)) return EINVAL;
  void* made = allocate_aligned(alignment, size);
  if (made == nullptr) return ENOMEM;
  *block = made;
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace opcheck::cli

#endif
