#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace opcheck::compare {

using Match = std::pair<std::size_t, std::size_t>;

/// How well two items suit each other; 0 if they must not be matched.
using Affinity = std::function<int(std::size_t, std::size_t)>;

/// Matches the items of two sequences in order, for a high total affinity, in close to linear time.
/// Items with equal keys are likely twins. Among equally good choices, the earliest is taken.
/// Marks are finer keys, which twins may or may not share. They find the way past a long gap among repeats.
std::vector<Match> align(std::span<const std::uint64_t> first, std::span<const std::uint64_t> second,
                         const Affinity& affinity, std::span<const std::uint64_t> first_marks = {},
                         std::span<const std::uint64_t> second_marks = {});

}  // namespace opcheck::compare
