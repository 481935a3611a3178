#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/process_id.hpp"

namespace opcheck::compare {

/// The calls that one process made in one step, or for one token of an ATB dump, in order.
struct Pass {
  ProcessId process;
  std::optional<int> step;
  std::vector<const Call*> calls;

  /// Such as "step 2, rank 0".
  [[nodiscard]] std::string label() const;
};

enum class Phase : unsigned char { forward, backward, update };

/// Tells the phase of each call of one pass in turn.
class PhaseTracker {
 public:
  Phase next(const Call& call) {
    past_forward_ = past_forward_ || call.backward;
    if (call.backward) return Phase::backward;
    return past_forward_ && call.origin.module.empty() ? Phase::update : Phase::forward;
  }

 private:
  bool past_forward_ = false;
};

struct PassTwins {
  const Pass* device;
  const Pass* golden;
};

bool is_atb(const Call& call);

/// With `as_tokens`, ATB's rounds are cut and numbered as PyTorch's tokens are. A warm-up has no number.
std::vector<Pass> passes_of(const std::vector<const Call*>& calls, bool as_tokens);

/// By step, and then by rank. It notes where it pairs unequal numbers. An Error, which names the
/// option at fault, if it cannot tell which belong together.
std::vector<PassTwins> pair_passes(const std::vector<Pass>& device, const std::vector<Pass>& golden,
                                   std::vector<std::string>& notes);

}  // namespace opcheck::compare
