#pragma once

#include <optional>
#include <string>

#include "dumps/call.hpp"

namespace opcheck {

/// The process that made a call, going by the folders in the call's id.
struct ProcessId {
  std::string run;     ///< The folders above its step and process, which tell the dumps below a path apart
  std::string folder;  ///< Such as rank0 or proc123, or empty
  std::optional<int> rank;

  auto operator<=>(const ProcessId&) const = default;
};

ProcessId process_of(const Call& call);

}  // namespace opcheck
