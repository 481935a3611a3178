#pragma once

// A fused kernel draws the mask of its dropout itself and never stores it, so its results have no one right
// value. Its formula only holds each element within the range that some mask gives.

#include <string>

#include "ops/operator.hpp"

namespace opcheck {

[[noreturn]] void decline_attention_with_dropout();

inline constexpr const char* kWithoutDropout = "Capture it again with the attention's dropout set to 0";

bool has_attention_dropout(const Operator& op, const Arguments& arguments);

/// What the outputs in `arguments`, taken together, show to be wrong whatever the mask was. Empty if nothing.
std::string fault_beside_dropout(const Operator& op, const Arguments& arguments);

/// Says what was checked of such a call, and what was not.
std::string checked_beside_dropout(const Operator& op);

}  // namespace opcheck
