#include "runner/check_call.hpp"

#include "base/errors.hpp"

namespace opcheck {
namespace {

/// A call with its tensors read.
class LoadedCall {
 public:
  explicit LoadedCall(const Call& call) : call_(call), op_(*call.op) {
    arguments_.signature = &op_.signature;
    arguments_.attributes = call.attributes;
    for (const auto& [name, source] : call.inputs) arguments_.tensors.emplace(name, source.load());
    for (const TensorSource& source : call.outputs) recorded_.push_back({source.load(), source.file});
    for (const Candidate& output : recorded_) arguments_.outputs.push_back(output.tensor);
    explained([&] {
      arguments_.dtype =
          recorded_.empty() ? default_result_dtype(op_, arguments_) : recorded_[0].tensor.dtype();
      readings_ = readings_of(op_, arguments_, call.from_module);
      shape_ = op_.formula(arguments_.with(readings_[0].guessed))[0].shape;
    });
  }

  void judge_recorded(const ThresholdTable& thresholds, const Bench& bench, Result& result) const {
    if (recorded_.empty()) decline("no output was saved. Replay it with --backend onednn or --backend eigen");
    if (call_.from_module && recorded_[0].tensor.shape() != shape_) decline("{}", kUnlikeNamesake);
    judge(op_, arguments_, readings_, recorded_, thresholds, bench, result);
  }

  /// The backend runs the likeliest reading, and may treat wide operands either way.
  void replay(const Backend& backend, const ThresholdTable& thresholds, const Bench& bench,
              Result& result) const {
    result.dtype = name(arguments_.dtype);
    result.shape = shape_;
    if (!backend.offers(op_)) decline("{}: no kernel for this operator", backend.name());
    if (element_count(shape_) == 0) decline("the result is empty, so there is nothing to run");
    const Arguments settled = arguments_.with(readings_[0].guessed);
    Computed computed;
    try {
      computed = backend.run({op_, settled, shape_});
    } catch (const Unsupported& reason) {
      decline("{}: {}", backend.name(), reason.what());
    }
    result.implementation = computed.implementation;
    std::vector<Candidate> outputs;
    outputs.reserve(computed.outputs.size());
    for (const Tensor& output : computed.outputs) outputs.push_back({output, backend.name()});
    std::vector<Reading> readings = readings_;
    std::erase_if(readings, [&](const Reading& reading) { return reading.guessed != readings_[0].guessed; });
    judge(op_, arguments_, readings, outputs, thresholds, bench, result);
  }

 private:
  static constexpr std::string_view kUnlikeNamesake =
      "a module whose shapes do not fit its namesake in PyTorch";

  /// Formulas know neither files nor remedies.
  template <class Work>
  void explained(Work work) const {
    try {
      work();
    } catch (const Error& error) {
      if (call_.from_module) decline("{}", kUnlikeNamesake);
      const std::string& where = call_.inputs.empty() ? call_.id : call_.inputs.begin()->second.file;
      reject("{}: {}. Check the call's tensors and attributes against {}({})", where, error.what(), op_.name,
             op_.signature.text());
    }
  }

  const Call& call_;
  const Operator& op_;
  Arguments arguments_;
  std::vector<Candidate> recorded_;
  std::vector<Reading> readings_;
  Shape shape_;
};

}  // namespace

std::vector<Result> check_call(const Call& call, const std::vector<const Backend*>& backends,
                               const ThresholdTable& thresholds, const Bench& bench) {
  std::optional<LoadedCall> loaded;
  const std::optional<Obstacle> unreadable =
      call.obstacle ? call.obstacle : attempt([&] { loaded.emplace(call); });
  std::vector<Result> results;
  for (const Backend* backend : backends) {
    Result& result = results.emplace_back();
    result.id = call.id;
    result.op = call.op_name;
    result.backend = backend != nullptr ? backend->name() : kCaptured;
    result.origin = call.origin;
    const std::optional<Obstacle> obstacle = unreadable ? unreadable : attempt([&] {
      backend != nullptr ? loaded->replay(*backend, thresholds, bench, result)
                         : loaded->judge_recorded(thresholds, bench, result);
    });
    if (obstacle) {
      result.verdict = obstacle->verdict;
      result.message = obstacle->message;
    }
  }
  return results;
}

}  // namespace opcheck
