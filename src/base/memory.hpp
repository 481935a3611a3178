#pragma once

// The limit on memory, and the allocator for buffers that grow with a tensor. A large buffer that does not
// fit within the limit is spilled: it is mapped from a temporary file, which the system can page out. Lists
// that grow with the number of calls are spilled much sooner, to leave the memory to the tensors.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

namespace opcheck::memory {

constexpr std::size_t kNoLimit = std::numeric_limits<std::size_t>::max();

/// The message for a call, or a command, whose std::bad_alloc was caught.
constexpr const char* kExhausted =
    "out of memory. Check the shapes, raise --max-memory, or set TMPDIR to a folder on a disk with more room";

/// In bytes. There is no limit until the program sets one.
std::size_t limit();
void set_limit(std::size_t bytes);

/// Measures the resident memory that is not a mapped file, and says whether it has reached the limit. The
/// program calls this regularly, and the allocator decides by the last measurement.
bool is_exhausted();

/// Throws std::bad_alloc unless an ordinary container, which cannot be spilled, may take this many bytes.
void require_available(long double bytes);

/// Counts memory that another process maps too, since Linux reports that as a file. Negative to release it.
void count_shared(std::int64_t bytes);

/// The descriptor of an empty file with no name, in $TMPDIR or else /var/tmp. Negative if it cannot be made.
int open_scratch_file();

/// Reserves `bytes` of disk for the file, so that writing through a mapping cannot fail later.
bool grow_scratch_file(int descriptor, std::size_t bytes);

/// Aligned as by malloc. Throws std::bad_alloc if the block fits neither in memory nor in a file.
void* allocate(std::size_t bytes, bool zeroed = false);
void release(void* block, std::size_t bytes) noexcept;

/// Like allocate(), but spills whatever exceeds a thousandth of the limit, if there is room for the file.
void* allocate_list(std::size_t bytes);

/// A block of zeros from allocate(), which is released with its last owner.
std::shared_ptr<std::byte[]> zeros(std::size_t bytes);

/// allocate() and release() for the standard containers.
template <class T>
struct Allocator {
  using value_type = T;

  Allocator() = default;
  template <class Other>
  Allocator(const Allocator<Other>&) {}  // NOLINT(google-explicit-constructor): containers convert it

  T* allocate(std::size_t count) { return static_cast<T*>(memory::allocate(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) noexcept { release(block, count * sizeof(T)); }  // NOLINT
  bool operator==(const Allocator&) const = default;
};

template <class T>
using Vector = std::vector<T, Allocator<T>>;
using String = std::basic_string<char, std::char_traits<char>, Allocator<char>>;

/// allocate_list() and release() for the standard containers.
template <class T>
struct ListAllocator : Allocator<T> {
  using Allocator<T>::Allocator;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): containers know the exact type
  T* allocate(std::size_t count) { return static_cast<T*>(allocate_list(count * sizeof(T))); }
};

template <class T>
using List = std::vector<T, ListAllocator<T>>;
using LongText = std::basic_string<char, std::char_traits<char>, ListAllocator<char>>;

}  // namespace opcheck::memory
