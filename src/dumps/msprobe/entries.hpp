#pragma once

#include <span>
#include <string_view>

#include "dumps/dump.hpp"

namespace opcheck::msprobe {

/// A member of the "data" of a dump.json, not yet parsed.
struct Entry {
  std::string_view key;
  std::string_view text;  ///< Empty unless it is an object or an array
};

/// Adds a Call to the dump for each entry of one dump.json, in order.
void read_entries(const std::filesystem::path& index, std::span<const Entry> entries,
                  const std::string& prefix, const DumpHints& hints, DumpSink& dump);

/// Throws the Error for a file that is not msProbe's index.
[[noreturn]] void reject_index(const std::filesystem::path& index, std::string_view cause);

}  // namespace opcheck::msprobe
