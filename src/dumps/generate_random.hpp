#pragma once

#include <cstdint>

#include "tensor/shape.hpp"

namespace opcheck {

/// SplitMix64. The standard library's distributions differ between its implementations.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31U);
  }

  Index below(Index count) { return static_cast<Index>(next() % static_cast<std::uint64_t>(count)); }

  static constexpr int kLevels = 1 << 16;

  /// One of kLevels, on a bell curve: the sum of four uniform numbers.
  int level() {
    const std::uint64_t bits = next();
    constexpr std::uint64_t kMask = kLevels / 4 - 1;
    return static_cast<int>((bits & kMask) + (bits >> 16U & kMask) + (bits >> 32U & kMask) +
                            (bits >> 48U & kMask));
  }

 private:
  std::uint64_t state_;
};

}  // namespace opcheck
