#include "base/memory.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <new>
#include <set>

#include "base/name_table.hpp"
#include "base/record_memory.hpp"

namespace opcheck::memory {
namespace {

/// A smaller block is not worth a file of its own, so it is neither counted nor spilled.
constexpr std::size_t kLargeBlock = 256 << 10;

std::atomic<std::size_t> current_limit = kNoLimit;
std::atomic<std::size_t> measured_bytes = 0;
std::atomic<std::size_t> large_block_bytes = 0;  ///< Of those that are not spilled
std::atomic<std::int64_t> shared_bytes = 0;

std::mutex spilled_mutex;
std::set<void*> spilled_blocks;
std::atomic<bool> has_spilled = false;  ///< Until then, no lock is taken that a fork could leave held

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
  // The program is itself a mapped file. A sandbox that reports none cannot tell files from other memory.
  if (of_files == 0 || of_files > resident) return 0;
  return (resident - of_files) * static_cast<std::size_t>(getpagesize());
}

std::size_t measure() { return measured_bytes = anonymous_bytes() + shared_bytes; }

int open_in(const std::string& folder) {
  std::string name = folder + "/.opcheck-XXXXXX";
  const int file = mkostemp(name.data(), O_CLOEXEC);
  if (file >= 0) unlink(name.data());
  return file;
}

/// Counts a large block, if it fits in memory. A block is resident only once it is written, so the blocks
/// count in addition to what was measured.
bool reserve_in_memory(std::size_t bytes) {
  // Small objects need a share too. Each thread's stack and heap can grow by a huge page at once.
  const std::size_t headroom = std::max<std::size_t>(limit() / 5, 12 << 20);
  const std::size_t with_this = large_block_bytes += bytes;
  if (measured_bytes + with_this + headroom <= limit()) return true;
  large_block_bytes -= bytes;
  return false;
}

/// Maps a new temporary file of zeros. MAP_FAILED if there is no room for one.
void* map_scratch_file(std::size_t bytes) {
  const int file = open_scratch_file();
  if (file < 0) return MAP_FAILED;
  void* block = grow_scratch_file(file, bytes)
                    ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                    : MAP_FAILED;
  close(file);
  return block;
}

/// Null if there is no room.
void* spill(std::size_t bytes) {
  void* block = map_scratch_file(bytes);
  if (block == MAP_FAILED) return nullptr;
  const std::lock_guard lock(spilled_mutex);
  spilled_blocks.insert(block);
  has_spilled = true;
  return block;
}

bool forget_spilled(void* block) {
  if (!has_spilled) return false;
  const std::lock_guard lock(spilled_mutex);
  return spilled_blocks.erase(block) > 0;
}

/// Supplies the pool of records with whole pages. The pool is used well before memory is full, so ordinary
/// memory will do if there is no room for a file.
class ScratchPages final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t) override {
    void* block = map_scratch_file(bytes);
    if (block == MAP_FAILED)
      block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc();
    return block;
  }

  void do_deallocate(void* block, std::size_t bytes, std::size_t) override { munmap(block, bytes); }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }
};

class ListBlocks final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t) override { return allocate_list(bytes); }
  void do_deallocate(void* block, std::size_t bytes, std::size_t) override { release(block, bytes); }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }
};

}  // namespace

std::size_t limit() { return current_limit.load(std::memory_order_relaxed); }

void set_limit(std::size_t bytes) { current_limit = bytes; }

bool is_exhausted() {
  const std::size_t most = limit() - limit() / 16;  // Memory goes on growing between two measurements
  if (measure() <= most) return false;
#ifdef __GLIBC__
  malloc_trim(0);  // Freed memory stays resident until this returns it to the system
#endif
  return measure() > most;
}

void require_available(long double bytes) {
  if (bytes >= kLargeBlock && bytes + measured_bytes > limit()) throw std::bad_alloc();
}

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

namespace {

/// Faulting in a large table page by page costs more than filling it.
void prefer_huge_pages(void* block, std::size_t bytes) {
  constexpr std::size_t kHugePage = 2 << 20;
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, block, bytes) != nullptr)
    madvise(block, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace

void* allocate(std::size_t bytes, bool zeroed) {
  const bool is_large = bytes >= kLargeBlock;
  if (is_large && !reserve_in_memory(bytes)) {
    if (void* block = spill(bytes)) return block;
    throw std::bad_alloc();
  }
  const std::size_t size = std::max<std::size_t>(bytes, 1);
  if (void* block = zeroed ? std::calloc(size, 1) : std::malloc(size)) {
    prefer_huge_pages(block, bytes);
    return block;
  }
  if (is_large) large_block_bytes -= bytes;
  throw std::bad_alloc();
}

void* allocate_list(std::size_t bytes) {
  constexpr std::size_t kPartsOfLimit = 1024;
  void* block = bytes >= std::max(kLargeBlock, limit() / kPartsOfLimit) ? spill(bytes) : nullptr;
  return block != nullptr ? block : allocate(bytes);
}

void release(void* block, std::size_t bytes) noexcept {
  if (bytes >= kLargeBlock) {
    if (forget_spilled(block)) {
      munmap(block, bytes);
      return;
    }
    large_block_bytes -= bytes;
  }
  std::free(block);
}

std::shared_ptr<std::byte[]> zeros(std::size_t bytes) {
  return {static_cast<std::byte*>(allocate(bytes, true)),
          [bytes](std::byte* block) { release(block, bytes); }};
}

std::pmr::memory_resource* list_resource() {
  static ListBlocks blocks;
  return &blocks;
}

std::pmr::memory_resource* record_resource() {
  if (measured_bytes <= limit() / 4) return std::pmr::new_delete_resource();
  // Never destroyed, since a static object may hold a record.
  static auto* const pool = new std::pmr::synchronized_pool_resource(new ScratchPages);
  return pool;
}

}  // namespace opcheck::memory
