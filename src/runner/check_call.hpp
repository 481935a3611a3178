#pragma once

#include <vector>

#include "backends/backend.hpp"
#include "dumps/call.hpp"
#include "judge/legacy/legacy.hpp"
#include "judge/sampling/call_sample.hpp"

namespace opcheck {

class Turn;

/// How every call of a run is checked.
struct Procedure {
  const ThresholdTable& thresholds;
  const JudgeContext& context;
  std::vector<const Backend*> backends;  ///< Null stands for the recorded outputs. If empty, the default
  std::optional<LegacyStandard> legacy_standard;
  bool details;
  std::optional<DType> dtype;             ///< Floating-point inputs are converted to this
  std::int64_t seed;                      ///< Of generated inputs
  int repeat = 1;                         ///< Runs of each replay
  bool operators_named = false;           ///< The user has chosen the operators, with --op
  const DeviceProfile* device = nullptr;  ///< From --device
  bool sample = false;                    ///< Large calls are checked by a sample
};

/// One result for each backend, with what the call itself says and no verdict yet.
std::vector<Result> blank_results(const Call& call, const Procedure& procedure);

/// One result for each backend. Whatever goes wrong ends up in a result, never in an exception.
/// Calls that are checked at the same time need a `turn`, for their results not to depend on timing.
std::vector<Result> check_call(const Call& call, const Procedure& procedure, Turn* turn = nullptr);

/// Whether a call is worth a sample, by the shapes that its dump lists.
bool is_large(const Call& call);

/// A sample of a recorded call, which is taken now and judged later, perhaps on another thread. It refers to
/// none of the call's tensors, but the call itself must outlive it.
class SampledCall {
 public:
  /// Nothing if the call is to be checked whole. It reads only the slices that the sample needs.
  static std::optional<SampledCall> take(const Call& call, const Procedure& procedure);

  /// A pass, or else nothing: then the whole call must be checked.
  [[nodiscard]] std::optional<Result> judge(const Procedure& procedure) const;

 private:
  SampledCall(const Call& call, CallSample sample, double work)
      : call_(&call), sample_(std::move(sample)), work_(work) {}

  const Call* call_;
  CallSample sample_;
  double work_;
};

/// A tensor in memory, stored as a file would store it. `file` names it in messages.
TensorSource held(const Tensor& tensor, std::string file);

/// The call as a dump would have recorded it from the backend of `result`: with the very inputs that were
/// run, and that backend's outputs.
Call as_recorded(const Call& call, const Result& result, const Procedure& procedure);

/// The exact value of each recorded output, by the reading that `result` settled on.
std::vector<Tensor> exact_answer(const Call& call, const Result& result, const Procedure& procedure);

}  // namespace opcheck
