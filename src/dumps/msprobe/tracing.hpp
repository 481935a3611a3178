#pragma once

#include "base/json.hpp"
#include "dumps/call.hpp"
#include "dumps/msprobe/context.hpp"

namespace opcheck::msprobe {

/// Every tensor and scalar of an entry of `index`, however they are nested.
void trace(Call& call, const EntryName& name, const Json& entry, const std::filesystem::path& index);

}  // namespace opcheck::msprobe
