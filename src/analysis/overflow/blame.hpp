#pragma once

// Why a call gave NaN, infinity or zero.

#include "analysis/overflow/flow.hpp"
#include "runner/check_call.hpp"

namespace opcheck::overflow {

/// A call's recorded outputs beside their exact values.
struct Recomputed {
  std::vector<Tensor> recorded;
  std::vector<Tensor> exact;
  Result result;

  /// Calls visit(recorded, exact) for each element of one output.
  void for_each(std::size_t output, const std::function<void(double, double)>& visit) const;
};

/// Nothing if tensors or a formula are lacking.
std::optional<Recomputed> recompute(const Call& call, const Procedure& procedure);

/// What the statistics of a call's inputs say of its largest exact result, in magnitude.
struct Bounds {
  double least = 0;
  double likely = 0;
  double most = 0;
};

/// Nothing for an operator that has no such rule.
std::optional<Bounds> bounds_of(const CallNode& node);

/// Fills in the fault and its reason.
void find_fault(const Event& event, const Procedure& procedure, Outbreak& outbreak);

/// Fills in the culprit and its root.
void find_culprit(const Network& network, const Event& event, Outbreak& outbreak);

/// Fills in the underflows and the loss scale.
void find_underflows(const Network& network, const Procedure& procedure, Findings& findings);

}  // namespace opcheck::overflow
