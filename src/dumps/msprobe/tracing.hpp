#pragma once

#include "base/json.hpp"
#include "dumps/msprobe/context.hpp"
#include "dumps/trace.hpp"

namespace opcheck::msprobe {

/// Every tensor and scalar of an entry of `index`, however they are nested.
Trace trace_of(const EntryName& name, const Json& entry, const std::filesystem::path& index);

}  // namespace opcheck::msprobe
