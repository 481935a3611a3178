#pragma once

#include <memory>

#include "base/json.hpp"
#include "dumps/dump.hpp"

namespace opcheck::msprobe {

/// Adds a Call to the dump for each entry of one dump.json. Entries come in the file's order.
class EntryReader {
 public:
  virtual ~EntryReader() = default;
  virtual void add(const std::string& prefix, const std::string& key, const Json& entry) = 0;
};

std::unique_ptr<EntryReader> make_entry_reader(const std::filesystem::path& index, const DumpHints& hints,
                                               Dump& dump);

}  // namespace opcheck::msprobe
