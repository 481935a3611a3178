#pragma once

// Memory for the small records that a reader keeps of every tensor in a dump. They are too small to be
// spilled one by one, so the records of a long dump that is held whole share a pool in temporary files.

#include <memory>
#include <memory_resource>
#include <string>
#include <string_view>
#include <utility>

namespace opcheck::memory {

/// The heap, until a quarter of the memory limit is in use, and then the pool.
std::pmr::memory_resource* record_resource();

template <class Record>
// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved
std::shared_ptr<const Record> make_record(Record record) {
  return std::allocate_shared<Record>(std::pmr::polymorphic_allocator<Record>(record_resource()),
                                      std::move(record));
}

inline std::pmr::string record_text(std::string_view text) {
  return std::pmr::string(text, record_resource());
}

}  // namespace opcheck::memory
