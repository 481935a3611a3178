#pragma once

#include <memory>
#include <string>

#include "base/thread_pool.hpp"
#include "opcheck/opcheck.hpp"
#include "runner/check_call.hpp"

namespace opcheck {

/// For a ThreadPool. An Error if --threads is out of range.
int thread_count(const Options& options);

/// Owns all that a Procedure refers to.
class Judging {
 public:
  /// An Error for a bad option, before any dump is read.
  explicit Judging(const Options& options);

  /// It lives no longer than this. A null backend stands for the recorded outputs.
  [[nodiscard]] Procedure procedure(std::vector<const Backend*> backends = {nullptr}) const;

  [[nodiscard]] const std::string& standard_name() const;

 private:
  std::size_t standard_;  ///< Among opcheck's own, and then those of other tools
  ThresholdTable thresholds_;
  std::shared_ptr<const Arithmetic> mpfr_;
  ThreadPool pool_;
  Bench bench_;
  Procedure procedure_;
};

}  // namespace opcheck
