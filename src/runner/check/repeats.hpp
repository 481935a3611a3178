#pragma once

#include "base/name_table.hpp"
#include "dumps/streamed_dump.hpp"

namespace opcheck {

/// Which calls --unique drops.
class Repeats {
 public:
  void find_in(const CallSequence& calls);

  /// The id of the first call with the same operator, direction, attributes, dtypes and shapes. Null if the
  /// call is that itself, or if find_in() was not called.
  [[nodiscard]] const std::string_view* original(std::size_t position) const {
    return position < originals_.size() ? originals_[position] : nullptr;
  }

 private:
  memory::NameTable<std::string_view> firsts_;
  memory::List<const std::string_view*> originals_;
};

}  // namespace opcheck
