#pragma once

#include <functional>
#include <vector>

#include "dumps/dump.hpp"

namespace opcheck {

/// Calls that can be gone through any number of times, though they need not all be in memory.
struct CallSequence {
  /// Gets each call with its position in the sequence. The call lasts until this returns.
  using Visitor = std::function<void(std::size_t position, const Call& call)>;

  std::size_t size = 0;
  std::function<void(const Visitor&)> for_each;

  /// The calls at these positions, which must ascend.
  [[nodiscard]] CallSequence only(std::vector<std::size_t> positions) const;
};

/// The most calls that a check holds at once, by the limit on memory.
std::size_t most_calls_held();

/// Some calls of a dump. If there are more than most_calls_held(), each pass over them reads the index again,
/// and is an Error if that has changed.
struct StreamedDump {
  /// Reads the whole index once, and asks `choose` of each call in turn.
  StreamedDump(const std::filesystem::path& path, const DumpHints& hints,
               const std::function<bool(const Call&)>& choose);

  CallSequence chosen;
  DumpSummary summary;
};

}  // namespace opcheck
