#pragma once

#include <memory>

#include "base/json.hpp"
#include "dumps/dump.hpp"

namespace opcheck::msprobe {

/// Adds a Call to the dump for each entry of one dump.json. Entries come in the file's order.
class EntryReader {
 public:
  virtual ~EntryReader() = default;

  /// If not, add() may be given an empty object for the entry that has this text.
  [[nodiscard]] virtual bool needs(const std::string& key, std::string_view text) const = 0;
  virtual void add(const std::string& prefix, const std::string& key, const Json& entry) = 0;
};

std::unique_ptr<EntryReader> make_entry_reader(const std::filesystem::path& index, const DumpHints& hints,
                                               Dump& dump);

}  // namespace opcheck::msprobe
