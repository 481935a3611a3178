#pragma once

// The stages of a comparison, once its calls are paired.

#include "analysis/compare/comparison.hpp"
#include "runner/check_call.hpp"

namespace opcheck::compare {

constexpr double kGrossError = 64;  ///< In units of the narrowest dtype's roundoff

/// Compares a pair's tensors and arguments. Where the outputs differ, it also checks each side against the
/// reference. It touches nothing but `pair`, and throws nothing.
void measure(Pair& pair, const Procedure& procedure);

SideCheck check_side(const Call& call, const Procedure& procedure);

/// The logits of each token, if the runs generate any. All but Token::differs is filled in.
std::vector<Token> find_tokens(const std::vector<Pair>& pairs);

/// The roundoff of the narrowest dtype among a pair's tensors.
double narrowest_roundoff(const Pair& pair);

/// What may have come before a call, beside the differences of its recorded inputs.
struct Allowance {
  double carried = 0;   ///< A relative difference in all that it reads
  double roundoff = 0;  ///< Of the narrowest dtype that it may compute in
  bool with_inputs = true;
  bool with_cancellation = true;
};

/// Whether an output differs by more than rounding and the differences before it explain.
bool exceeds(const Pair& pair, const TensorPair& output, const Allowance& allowance);
bool exceeds(const Pair& pair, const Allowance& allowance);

/// Whether the error of a flagged side is a cause of the difference.
bool error_shows(const Pair& pair);

/// Gives each pair its role.
void assign_roles(Comparison& comparison, const Procedure& procedure);

/// Makes a finding of each gross difference that those roles leave unexplained, or says why it is none.
void trace_gross_differences(Comparison& comparison);

/// Needs the roles.
Coverage coverage_of(const Comparison& comparison);

/// Why a comparison with no finding is inconclusive, and what to do. Empty if it is not.
std::string doubt_about_coverage(const Comparison& comparison, bool same_tool);

/// For the first forward pass that has an estimate. Nothing unless the dumps hold its loss.
std::optional<LossAccount> account_for_loss(const std::vector<Pair>& pairs);

}  // namespace opcheck::compare
