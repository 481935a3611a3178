// The hot primitives on one core, for each instruction set that this processor has.

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <functional>
#include <random>

#include "reference/instruction_set.hpp"
#include "reference/mpfr_arithmetic.hpp"
#include "reference/node.hpp"

namespace opcheck {
namespace {

constexpr Index kTile = 2048;

Tensor random_tensor(DType dtype, Index count) {
  std::mt19937 generator(1);
  std::normal_distribution<double> normal;
  std::vector<double> values(count);
  for (double& value : values) value = normal(generator);
  return Tensor::of(dtype, {count}, values);
}

/// Two arrays of random numbers, one of zeros, and one to write to.
struct Arrays {
  Arrays(const Arithmetic& arithmetic, Index count)
      : narrow(random_tensor(DType::bf16, count)), a(count * arithmetic.width()), b(a), zero(a), out(a) {
    const Tensor values = random_tensor(DType::fp32, 2 * count);
    arithmetic.load(a.data(), DType::fp32, values.data(), 2, count);
    arithmetic.load(b.data(), DType::fp32, values.data(), 1, count);
  }

  Tensor narrow;
  std::vector<std::byte> a, b, zero, out;
};

/// `items` is what one run counts as: elements, or floating-point operations.
void add(const std::string& label, const Arithmetic& arithmetic, Index count, Index items,
         const std::function<void(Arrays&)>& run) {
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns what is registered
  benchmark::RegisterBenchmark(label.c_str(), [&arithmetic, count, items, run](benchmark::State& state) {
    Arrays arrays(arithmetic, count);
    while (state.KeepRunning()) {
      run(arrays);
      benchmark::ClobberMemory();
    }
    state.SetItemsProcessed(state.iterations() * items);
  });
}

void add_values(const std::string& label, const Arithmetic& m, Index side) {
  add("load_bf16/" + label, m, kTile, kTile,
      [&m](Arrays& x) { m.load(x.out.data(), DType::bf16, x.narrow.data(), 1, kTile); });
  add("exp/" + label, m, kTile, kTile,
      [&m](Arrays& x) { m.unary(Unary::exp, x.out.data(), x.a.data(), kTile); });
  add("erfc/" + label, m, kTile, kTile,
      [&m](Arrays& x) { m.unary(Unary::erfc, x.out.data(), x.a.data(), kTile); });
  add("sum/" + label, m, kTile, kTile,
      [&m](Arrays& x) { m.reduce(Reduction::sum, x.out.data(), x.a.data(), 1, kTile); });
  add("product_flop/" + label, m, side * side, 2 * side * side * side, [&m, side](Arrays& x) {
    m.multiply_add({x.out.data(), x.a.data(), x.b.data(), true, side, side, side});
  });
}

void add_errors(const std::string& label, const NativeArithmetic& m) {
  add("multiply_error/" + label, m, kTile, kTile, [&m](Arrays& x) {
    const Operand operand{x.a.data(), x.zero.data()};
    m.binary_error(Binary::multiply, {DType::fp32, 0x1p-24}, x.out.data(), x.b.data(), operand, operand,
                   kTile);
  });
  add("screen/" + label, m, kTile, kTile, [&m](Arrays& x) {
    const Limits limits{format_of(DType::bf16), false, 1.25, 0, 0, 1};
    benchmark::DoNotOptimize(m.screen(limits, x.out.data(), x.a.data(), {x.a.data(), x.zero.data()}, kTile));
  });
}

}  // namespace
}  // namespace opcheck

int main(int argc, char** argv) {
  using namespace opcheck;  // NOLINT(google-build-using-namespace)
  for (const InstructionSet& set : usable_instruction_sets()) {
    for (const DType dtype : {DType::fp32, DType::fp64}) {
      const std::string label = fmt::format("{}/{}", set.name, name(dtype));
      add_values(label, set.arithmetic(dtype), 512);
      add_errors(label, set.arithmetic(dtype));
    }
  }
  const auto mpfr = make_mpfr_arithmetic(128);
  add_values("mpfr128", *mpfr, 32);
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
