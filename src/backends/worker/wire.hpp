#pragma once

#include <cstddef>

/// What both ends of the protocol agree on. python/opcheck/replay/channel.py has the same numbers.
namespace opcheck::worker {

inline constexpr int kProtocolVersion = 1;
inline constexpr int kChannelDescriptor = 3;
inline constexpr int kMemoryDescriptor = 4;
inline constexpr int kFileListDescriptor = 5;
inline constexpr std::size_t kLongestLine = 1 << 20;

}  // namespace opcheck::worker
