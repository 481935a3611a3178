#pragma once

#include <string>
#include <vector>

#include "dumps/dump.hpp"

namespace opcheck {

/// Something beside the kernels that can make two runs differ.
struct EnvironmentDifference {
  std::string topic;  ///< inputs, weights, dtypes, switches, seeds, variables, device or versions
  std::string name;
  std::string first;  ///< What each run has
  std::string second;
  std::string detail = {};
};

/// How the weights, or the first inputs, of two runs compare.
struct TensorAgreement {
  Index identical = 0;
  Index rounded = 0;  ///< One is the other in a narrower dtype
  Index alike = 0;    ///< Only statistics could be compared, and they agree
  Index different = 0;
  Index unpaired = 0;

  [[nodiscard]] Index compared() const { return identical + rounded + alike + different; }
};

struct EnvironmentComparison {
  std::vector<EnvironmentDifference> differences;  ///< By topic, those that matter most first
  Index settings = 0;                              ///< How many were compared
  TensorAgreement weights;
  TensorAgreement inputs;
  std::vector<std::string> unknown;  ///< What could not be compared, and why
};

/// Both dumps must have been read with DumpHints::traces.
EnvironmentComparison compare_environments(const Dump& first, const Dump& second);

}  // namespace opcheck
