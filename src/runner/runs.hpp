#pragma once

#include <functional>
#include <vector>

#include "backends/backend.hpp"
#include "opcheck/report.hpp"

namespace opcheck {

/// Causes that no recorded output can show.
inline constexpr std::string_view kMemoryCause = "memory";
inline constexpr std::string_view kNondeterminismCause = "nondeterminism";

/// The runs of one call on one backend.
struct Runs {
  int count;
  bool random;  ///< The operator's results differ by design
  std::function<Computed(bool is_last)> run;
  std::function<Result(const std::vector<Tensor>& outputs)> judge;
};

struct WorstRun {
  Result result;
  std::vector<Tensor> outputs;
};

/// The worst run's verdict, with any fault in memory and any change from run to run.
WorstRun worst_of(const Runs& runs);

}  // namespace opcheck
