#pragma once

// The process's limit on memory, and the temporary files that stand in for memory beyond it.
// The allocator calls these functions, so none of them allocates.

#include <cstddef>
#include <cstdint>
#include <limits>

namespace opcheck::memory {

constexpr std::size_t kNoLimit = std::numeric_limits<std::size_t>::max();

/// For a call, or a command, whose std::bad_alloc was caught.
constexpr const char* kExhausted =
    "out of memory. Check the shapes, raise --max-memory, or set TMPDIR to a folder on a disk with more room";

/// In bytes. There is none until the program sets one.
std::size_t limit();
void set_limit(std::size_t bytes);

/// The resident bytes that are not mapped files.
std::size_t in_use();

/// Adds to in_use(), or takes from it, memory that another process maps too: Linux counts that as a file.
void count_shared(std::int64_t bytes);

/// The descriptor of an empty file with no name, in $TMPDIR or else /var/tmp. Negative if it cannot be made.
int open_scratch_file();

/// Gives the file `bytes` of disk, so that writing through a mapping cannot fail later.
bool grow_scratch_file(int descriptor, std::size_t bytes);

}  // namespace opcheck::memory
