#pragma once

#include <vector>

#include "backends/backend.hpp"
#include "runner/check/repeats.hpp"
#include "runner/shards/shard.hpp"

namespace opcheck {

/// An estimate of the time that each call takes to check, from its operator and shapes.
std::vector<double> costs_of(const CallSequence& calls, const Repeats& repeats,
                             const std::vector<const Backend*>& backends);

/// The places, ascending, of the calls that fall to a shard. The dearest call goes first, each to the shard
/// with the least so far, which leaves the slowest within 4/3 of the best possible (Graham's bound).
std::vector<std::size_t> share_of(const std::vector<double>& costs, const ShardChoice& shard);

}  // namespace opcheck
