// Eigen's array and matrix expressions, with every intermediate in the call's dtype.

#include "backends/each_gradient.hpp"
#include "backends/eigen/arrays.hpp"
#include "base/errors.hpp"

namespace opcheck {
namespace eigen {
namespace {

struct Scalar {
  std::string name;
  Kernels kernels;
};

const std::map<DType, Scalar>& scalars() {
  static const std::map<DType, Scalar> all = [] {
    std::map<DType, Scalar> table = {{DType::fp32, {"float", {}}},
                                     {DType::fp16, {"Eigen::half", {}}},
                                     {DType::bf16, {"Eigen::bfloat16", {}}}};
    for (auto& [dtype, scalar] : table) {
      for (const auto family : {elementwise_kernels, product_kernels, row_kernels})
        scalar.kernels.merge(family(dtype));
    }
    return table;
  }();
  return all;
}

class EigenBackend final : public Backend {
 public:
  [[nodiscard]] std::string name() const override { return "eigen"; }

  [[nodiscard]] std::string version() const override {
    return fmt::format("{}.{}.{}", EIGEN_WORLD_VERSION, EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION);
  }

  [[nodiscard]] bool offers(const Operator& op) const override {
    return scalars().at(DType::fp32).kernels.contains(op.name);
  }

  [[nodiscard]] Computed run(const Replay& replay) const override {
    const auto scalar = scalars().find(replay.arguments.dtype);
    if (scalar == scalars().end()) decline("no {} kernels", opcheck::name(replay.arguments.dtype));
    const auto kernel = scalar->second.kernels.at(replay.op.name);
    const std::string implementation =
        fmt::format("{} expression, built for {}", scalar->second.name, Eigen::SimdInstructionSetsInUse());
    const auto compute = [&](const Replay& one, const std::string&) {
      return Computed{{kernel(one)}, implementation};
    };
    return replay.op.forward.empty() ? compute(replay, "") : each_gradient(replay, compute);
  }
};

}  // namespace
}  // namespace eigen

const Backend& eigen_backend() {
  static const eigen::EigenBackend backend;
  return backend;
}

}  // namespace opcheck
