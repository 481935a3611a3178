// oneDNN's CPU primitives: one for each result, with nothing composed.

#include <omp.h>

#include "backends/onednn/execute.hpp"
#include "base/errors.hpp"

namespace opcheck {
namespace onednn {
namespace {

const Kernels& kernels() {
  static const Kernels all = [] {
    Kernels table;
    for (const auto family : {elementwise_kernels, product_kernels, normalization_kernels, window_kernels})
      table.merge(family());
    return table;
  }();
  return all;
}

/// How oneDNN splits a sum depends on its number of threads, and opcheck's results must not. The number is
/// restored, since a program that links the library may use OpenMP too.
class SingleOpenMpThread {
 public:
  SingleOpenMpThread() { omp_set_num_threads(1); }
  SingleOpenMpThread(const SingleOpenMpThread&) = delete;
  SingleOpenMpThread& operator=(const SingleOpenMpThread&) = delete;
  ~SingleOpenMpThread() { omp_set_num_threads(callers_); }

 private:
  int callers_ = omp_get_max_threads();
};

class OneDnn final : public Backend {
 public:
  [[nodiscard]] std::string name() const override { return "onednn"; }

  [[nodiscard]] std::string version() const override {
    const dnnl::version_t& v = *dnnl::version();
    return fmt::format("{}.{}.{}", v.major, v.minor, v.patch);
  }

  [[nodiscard]] bool offers(const Operator& op) const override { return kernels().contains(op.name); }

  [[nodiscard]] Computed run(const Replay& replay) const override {
    for (const auto& [argument, tensor] : replay.arguments.tensors) {
      if (tensor.size() == 0) decline("no kernels for empty operands");
    }
    if (replay.arguments.has("holds")) decline("the entry may hold the gradient of a part of this operator");
    const SingleOpenMpThread single;
    try {
      return kernels().at(replay.op.name)(replay);
    } catch (const dnnl::error& error) {
      if (error.status != dnnl_unimplemented && error.status != dnnl_invalid_arguments)
        reject("oneDNN failed: {}", error.what());
      decline("no {} kernel for this call on this processor", opcheck::name(replay.arguments.dtype));
    }
  }
};

}  // namespace
}  // namespace onednn

const Backend& onednn_backend() {
  static const onednn::OneDnn backend;
  return backend;
}

}  // namespace opcheck
