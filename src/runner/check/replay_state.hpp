#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "base/json.hpp"

namespace opcheck {

/// What replayed results depend on, beside their calls and the options: the machine, and the files that the
/// backends have used so far. A journal keeps it, in parts that each add to the earlier ones.
class ReplayState {
 public:
  /// The backends have started, and have run no call.
  explicit ReplayState(const std::vector<const Backend*>& backends);

  /// Why the results that a journal keeps with these parts may not hold today. If nothing has changed, their
  /// files become a part of this state.
  std::optional<std::string> adopt(const std::vector<OrderedJson>& parts);

  /// The first part of a journal.
  [[nodiscard]] OrderedJson whole() const;

  /// The files that the backends have begun to use since the last time: the "files" of a later part.
  std::vector<OrderedJson> additions();

 private:
  std::string machine_;
  std::vector<std::pair<const Backend*, std::size_t>> backends_;  ///< Each with its number of files so far
  std::map<std::string, std::string> stamps_;                     ///< By path
};

}  // namespace opcheck
