#pragma once

#include "base/strict_json.hpp"
#include "dumps/call.hpp"

namespace opcheck::suite {

/// The first call of each graph of the kernel `op`, in the dump whose folder `from` names. There is at least
/// one.
std::vector<Call> graph_calls(const StrictJson& from, const StrictJson& op);

}  // namespace opcheck::suite
