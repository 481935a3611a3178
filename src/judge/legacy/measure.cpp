#include <algorithm>
#include <cmath>
#include <limits>

#include "judge/legacy/legacy.hpp"

namespace opcheck {
namespace {

/// The larger, where NaN beats all.
double worse(double a, double b) { return std::isnan(a) || a > b ? a : b; }

/// Sums over the elements of an output.
class Totals {
 public:
  explicit Totals(DType dtype)
      : dtype_(dtype),
        real_(is_float(dtype)),
        keeps_exact_(real_ && !is_quantized_float(dtype)),
        narrow_(has_loose_limits(dtype)),
        // That of msProbe's bench, which is one step wider than the output.
        epsilon_(dtype == DType::bf16 ? 0x1p-8
                 : narrow_            ? 0x1p-23
                                      : 0x1p-52),
        tolerance_(msit_tolerance(dtype)) {}

  void add(long double output, long double reference) {
    const auto got = static_cast<double>(output);
    const double step = ulp(dtype_, static_cast<double>(reference));
    // Most outputs are plainly the nearest value, which saves rounding. Below a power of two, steps halve.
    const bool nearest = std::abs(output - reference) < std::min(step, ulp(dtype_, got)) / 2;
    const double rounded = nearest ? got : round_to(dtype_, reference);
    const double exact = keeps_exact_ ? static_cast<double>(reference) : rounded;
    const bool finite = std::isfinite(got) && std::isfinite(rounded);
    const bool same =
        real_ ? got == rounded || (std::isnan(got) && std::isnan(rounded)) : output == std::rint(reference);
    double error = real_ ? std::abs(got - exact) : std::abs(output - std::rint(reference));
    if (same && !finite) error = 0;
    const double relative = error == 0 ? 0 : error / (std::abs(exact) + epsilon_);

    sums_.max_abs = worse(sums_.max_abs, error);
    sums_.within_1e2 += relative < 1e-2 ? 1 : 0;
    sums_.within_1e3 += relative < 1e-3 ? 1 : 0;
    sums_.within_1e4 += relative < 1e-4 ? 1 : 0;
    sums_.within_msit +=
        same || !(std::abs(exact) > 0x1p-23) || std::abs(got / exact - 1) <= tolerance_ ? 1 : 0;
    sums_.mismatch += same ? 0 : 1;
    sums_.beyond_ulp += same || error <= step ? 0 : 1;
    sums_.special += finite || same ? 0 : 1;
    if (!finite) return;
    const double level = dtype_ == DType::bf16 ? round_to(DType::fp32, exact) : rounded;
    sums_.balance += static_cast<int>(got > level) - static_cast<int>(got < level);
    sums_.largest = std::max(sums_.largest, std::abs(got));
    sums_.largest_exact = std::max(sums_.largest_exact, std::abs(exact));
    got_got_ += output * output;
    got_exact_ += output * exact;
    exact_exact_ += static_cast<long double>(exact) * exact;
    if (std::abs(exact) <= (narrow_ ? 0x1p-10 : 0x1p-20)) {
      ++small_;
      sums_.small_wrong += error > (narrow_ ? 1e-16 : 0x1p-30) ? 1 : 0;
    } else {
      ++normal_;
      sums_.rmse += error * error;
      sums_.max_rel = std::max(sums_.max_rel, relative);
      sums_.mean_rel += relative;
    }
  }

  void merge(const Totals& other) {
    using D = OutputDetails;
    for (const auto member : kShares) sums_.*member += other.sums_.*member;
    for (const auto member : {&D::small_wrong, &D::rmse, &D::mean_rel}) sums_.*member += other.sums_.*member;
    for (const auto member : {&D::max_abs, &D::max_rel, &D::largest, &D::largest_exact})
      sums_.*member = worse(sums_.*member, other.sums_.*member);
    small_ += other.small_;
    normal_ += other.normal_;
    got_got_ += other.got_got_;
    got_exact_ += other.got_exact_;
    exact_exact_ += other.exact_exact_;
  }

  [[nodiscard]] OutputDetails details(const Shape& shape) const {
    OutputDetails details = sums_;
    details.dtype = name(dtype_);
    details.shape = shape;
    for (const auto member : kShares) details.*member /= std::max<Index>(element_count(shape), 1);
    details.balance = std::abs(details.balance);
    details.small_wrong /= std::max(small_, 1.0);
    details.rmse = std::sqrt(details.rmse / std::max(normal_, 1.0));
    details.mean_rel /= std::max(normal_, 1.0);
    const auto cosine = static_cast<double>(got_exact_ / std::sqrt(got_got_ * exact_exact_));
    details.cosine =
        sums_.special > 0 ? std::numeric_limits<double>::quiet_NaN() : std::clamp(cosine, -1.0, 1.0);
    return details;
  }

 private:
  static constexpr std::array kShares = {&OutputDetails::within_1e2, &OutputDetails::within_1e3,
                                         &OutputDetails::within_1e4, &OutputDetails::within_msit,
                                         &OutputDetails::mismatch,   &OutputDetails::beyond_ulp,
                                         &OutputDetails::special,    &OutputDetails::balance};

  DType dtype_;
  bool real_;
  bool keeps_exact_;  ///< Rounding to fp8 alone would break every limit of both tools
  bool narrow_;
  double epsilon_;
  double tolerance_;
  OutputDetails sums_;
  double small_ = 0;
  double normal_ = 0;
  long double got_got_ = 0;
  long double got_exact_ = 0;
  long double exact_exact_ = 0;
};

std::vector<long double> numbers(const Arithmetic& arithmetic, const Buffer& buffer, Index count) {
  std::vector<double> nearest(count);
  std::vector<double> rests(count);
  arithmetic.store(nearest.data(), rests.data(), buffer.get(), count);
  std::vector<long double> values(nearest.begin(), nearest.end());
  for (Index i = 0; i < count; ++i) values[i] += std::isfinite(rests[i]) ? rests[i] : 0;
  return values;
}

OutputDetails measure_in(const Arithmetic& arithmetic, const Output& expected, const Tensor& got,
                         std::optional<DType> operand_dtype, ThreadPool& pool) {
  const Tensor arranged = expected.arranged(got);
  const Setting setting{&arithmetic, nullptr, {}, false, operand_dtype};
  const Program program(expected.value);
  Computation computation(program, setting, pool);
  computation.prepare();
  const Program other_program(expected.also ? broadcast(*expected.also, arranged.shape()) : expected.value);
  Computation other_computation(other_program, setting, pool);

  const Tiling tiling = program.tiling(program.root());
  std::vector<Totals> blocks(tiling.blocks.count(), Totals(got.dtype()));
  pool.for_each(tiling.blocks.count(), [&](Index block) {
    Evaluator evaluator(computation);
    Evaluator other(other_computation);
    evaluator.begin_block(tiling.blocks[block]);
    const Partition tiles(tiling.blocks[block], tiling.tile_elements);
    for (Index tile = 0; tile < tiles.count(); ++tile) {
      const Box box = tiles[tile];
      const auto outputs = numbers(arithmetic, evaluator.load(arranged, box), box.size());
      const auto exact = numbers(arithmetic, evaluator.evaluate(box).value, box.size());
      const auto also = expected.also ? numbers(arithmetic, other.evaluate(box).value, box.size())
                                      : std::vector<long double>();
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        const bool nearer =
            expected.also && (std::abs(outputs[i] - also[i]) < std::abs(outputs[i] - exact[i]) ||
                              (std::isnan(exact[i]) && !std::isnan(outputs[i])));
        blocks[block].add(outputs[i], nearer ? also[i] : exact[i]);
      }
    }
  });
  Totals all(got.dtype());
  for (const Totals& block : blocks) all.merge(block);
  return all.details(got.shape());
}

}  // namespace

OutputDetails measure(const Output& expected, const Tensor& got, std::optional<DType> operand_dtype,
                      const JudgeContext& context) {
  if (got.size() == 0) return Totals(got.dtype()).details(got.shape());
  const Output held = held_in(got.dtype(), expected);
  if (context.reference != ReferenceMode::mpfr) {
    OutputDetails details =
        measure_in(context.instruction_set.arithmetic(DType::fp64), held, got, operand_dtype, context.pool);
    // Beyond 2^53, fp64 cannot tell integers apart.
    if (is_float(got.dtype()) || std::max(details.largest, details.largest_exact) < 0x1p53) return details;
  }
  return measure_in(context.mpfr, held, got, operand_dtype, context.pool);
}

}  // namespace opcheck
