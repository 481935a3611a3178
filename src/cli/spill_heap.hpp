#pragma once

// Small blocks in temporary files, for when memory is full. It serves malloc, so it never allocates.

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>

#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.hpp"

namespace opcheck::cli {

/// Null if there is no room. With `at`, it takes the place of what is mapped there.
inline void* map_scratch_file(std::size_t length, void* at = nullptr) {
  const int file = memory::open_scratch_file();
  if (file < 0) return nullptr;
  const int flags = MAP_SHARED | (at != nullptr ? MAP_FIXED : 0);
  void* start = memory::grow_scratch_file(file, length)
                    ? mmap(at, length, PROT_READ | PROT_WRITE, flags, file, 0)
                    : MAP_FAILED;
  close(file);
  return start == MAP_FAILED ? nullptr : start;
}

class SpillHeap {
 public:
  static constexpr std::size_t kLargestBlock = 256 << 10;

  /// Null once no file can be had.
  void* allocate(std::size_t size) {
    const std::size_t room = size <= kFine ? (size + kStep) / kStep * kStep : std::bit_ceil(size);
    const std::lock_guard lock(mutex_);
    if (Block*& first = unused_[class_of(room)]; first != nullptr)
      return std::exchange(first, first->next) + 1;
    if (used_ + sizeof(Block) + room > mapped_ && !grow()) return nullptr;
    auto* block = reinterpret_cast<Block*>(start_ + used_);
    used_ += sizeof(Block) + room;
    block->room = room;
    return block + 1;
  }

  [[nodiscard]] bool holds(const void* memory) const {
    return reinterpret_cast<std::uintptr_t>(memory) - reinterpret_cast<std::uintptr_t>(start_.load()) <
           mapped_;
  }

  static std::size_t room_of(const void* memory) { return static_cast<const Block*>(memory)[-1].room; }

  void release(void* memory) {
    Block* block = static_cast<Block*>(memory) - 1;
    const std::lock_guard lock(mutex_);
    block->next = std::exchange(unused_[class_of(block->room)], block);
  }

 private:
  struct Block {
    Block* next;
    std::size_t room;
  };

  // Sizes go up in steps as far as kFine, and then double.
  static constexpr std::size_t kStep = 16;
  static constexpr std::size_t kFine = 1023;
  static constexpr std::size_t kFineClasses = (kFine + 1) / kStep + 1;
  static constexpr std::size_t kFileBytes = 32 << 20;
  static constexpr std::size_t kReserved = std::size_t{1} << 37;

  static std::size_t class_of(std::size_t room) {
    return room <= kFine + 1 ? room / kStep : kFineClasses + std::bit_width(room);
  }

  bool grow() {
    if (start_ == nullptr && !failed_) {
      void* reserved =
          mmap(nullptr, kReserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (reserved != MAP_FAILED) start_ = static_cast<std::byte*>(reserved);
    }
    failed_ = failed_ || start_ == nullptr || mapped_ == kReserved ||
              map_scratch_file(kFileBytes, start_ + mapped_) == nullptr;
    if (!failed_) mapped_ += kFileBytes;
    return !failed_;
  }

  std::mutex mutex_;
  std::array<Block*, kFineClasses + std::bit_width(kLargestBlock) + 1> unused_{};
  std::atomic<std::byte*> start_ = nullptr;
  std::atomic<std::size_t> mapped_ = 0;
  std::size_t used_ = 0;
  bool failed_ = false;
};

}  // namespace opcheck::cli
