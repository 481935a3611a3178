#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "analysis/compare/comparison.hpp"

namespace opcheck::compare {

/// The device's dataflow between pairs: which pair made each input. It passes over calls that have no twin.
/// It matches the device's tensors that differ by their figures in both runs.
class PairFlow {
 public:
  explicit PairFlow(Comparison& comparison);

  /// Null if that is not known. For an output, it is the earlier pair that gave the same tensor.
  [[nodiscard]] const Pair* producer_of(const TensorPair& tensor) const;

  /// Whether no later call of the same direction is known to read this output.
  [[nodiscard]] bool is_final(const TensorPair& output) const;

  /// A clause on the nearest tensor before the pair's result that one run holds in a narrower dtype than the
  /// other. Empty if none is found.
  [[nodiscard]] std::string narrower_dtype_before(const Pair& pair) const;

 private:
  [[nodiscard]] std::string unpaired_narrowing(const TensorPair& input, bool in_golden) const;

  const Comparison& comparison_;
  std::unordered_map<const TensorPair*, const Pair*> producers_;
  std::unordered_set<const TensorPair*> read_;  ///< Outputs
};

}  // namespace opcheck::compare
