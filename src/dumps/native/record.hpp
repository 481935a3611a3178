#pragma once

#include <filesystem>

#include "base/json.hpp"
#include "dumps/dump.hpp"

namespace opcheck::native {

/// Fills in `call` from a record of the dump in the canonical `folder`. Errors give the cause alone.
void read_call(const Json& record, const std::filesystem::path& folder, const DumpHints& hints, Call& call);

}  // namespace opcheck::native
