#pragma once

// Differences that no paired call makes: those of weights, of data, and of calls without a twin.

#include <unordered_map>
#include <unordered_set>

#include "analysis/compare/stages.hpp"

namespace opcheck::compare {

constexpr double kJump = 8;  ///< An input this many times further apart than all before it is new

/// What has differed so far in one process.
struct ProcessState {
  const Pass* pass = nullptr;
  const Pair* previous = nullptr;
  bool is_first_pass = true;
  bool past_forward = false;
  bool chose_otherwise = false;  ///< Integers differed, such as an index or a token, and may lead anywhere
  double forward = 0;            ///< The largest distance
  double backward = 0;           ///< The same among this step's gradients and updates
  double gradients = 0;          ///< The same among the gradients alone
  std::unordered_set<std::uint64_t> met;  ///< Fingerprints
};

/// All that is known when a pair's turn comes.
struct PairContext {
  const Comparison& comparison;
  const Procedure& procedure;
  const ProcessState& state;
  const std::unordered_map<std::uint64_t, std::string>& weights;  ///< Names, by fingerprint
  double level;     ///< The largest distance that may have reached the call
  double roundoff;  ///< Of the narrowest dtype, where the two runs have different ones
  bool drifted;     ///< The weights were updated with gradients that differed
};

/// The role of a pair at which a difference enters, with its message.
std::optional<Role> role_by_new_input(Pair& pair, const PairContext& context);

/// Whether a call without a twin, just before this pair, fails its check. It becomes the pair's culprit.
bool blame_failing_unpaired_call(Pair& pair, const PairContext& context);

/// Such as "differs by 0.02".
std::string how_it_differs(const Difference& difference);

}  // namespace opcheck::compare
