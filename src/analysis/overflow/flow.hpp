#pragma once

#include "analysis/overflow/network.hpp"

namespace opcheck::overflow {

/// The making of a NaN or an infinity, or its first occurrence.
struct Event {
  enum class Kind : unsigned char {
    mask,       ///< Written on purpose
    unwritten,  ///< Memory that nothing has filled yet
    written,    ///< NaN, as an argument
    seen,       ///< Already in an input
    hidden,     ///< Made by a part of the call whose result the dump does not hold
    computed,
    arrived  ///< From a rank that is not in the dump
  };

  Kind kind;
  const CallNode* node;
  const Value* value;
  bool is_harmful;              ///< If not, it is a finding only where some of it is never masked
  Index number;                 ///< In causal order
  const Event* mask = nullptr;  ///< The deliberate values that it was made of
  std::vector<const CallNode*> reached = {};
  std::vector<const Value*> values = {};
  const CallNode* check = nullptr;  ///< The first call that asks whether they are finite
  bool reaches_gradients = false;
  bool reaches_weights = false;

  [[nodiscard]] bool is_deliberate() const { return kind == Kind::mask || kind == Kind::unwritten; }
};

/// Gives each tensor with NaN or infinity its event, and returns those in causal order.
std::deque<Event> follow_specials(Network& network);

}  // namespace opcheck::overflow
