#pragma once

#include <cfenv>
#include <memory>
#include <string>

#include "base/thread_pool.hpp"
#include "opcheck/opcheck.hpp"
#include "runner/check_call.hpp"

namespace opcheck {

/// The size of the thread pool. An Error if --threads is out of range.
int thread_count(const Options& options);

/// Gives this thread the default rounding, with subnormal numbers, and then restores what it had. A program
/// that links the library may flush them to zero, which would make the reference wrong.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment();
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment();

 private:
  std::fenv_t callers_{};
};

/// Turns the options into a Procedure, and owns what that refers to.
class CheckSetup {
 public:
  /// An Error for a bad option, before any dump is read.
  explicit CheckSetup(const Options& options);

  /// Valid while this object lives. A null backend stands for the recorded outputs.
  [[nodiscard]] Procedure procedure(std::vector<const Backend*> backends = {nullptr}) const;

  [[nodiscard]] const std::string& standard_name() const;

 private:
  DefaultFloatEnvironment float_environment_;  ///< First, since the threads of a new pool inherit it
  std::size_t standard_;  ///< An index into opcheck's standards, followed by those of other tools
  ThresholdTable thresholds_;
  std::shared_ptr<const Arithmetic> mpfr_;
  std::shared_ptr<const DeviceProfile> device_;
  JudgeContext context_;
  Procedure procedure_;
};

}  // namespace opcheck
