#include "judge/ladder.hpp"

#include <cmath>

#include "base/errors.hpp"

namespace opcheck {
namespace {

/// Up to this many, a cheaper screen saves no time, and would only blur the metrics.
constexpr Index kFewElements = 4096;

double unit_roundoff(DType dtype) { return ulp(dtype, 1) / 2; }

ErrorModel model_of(const Thresholds& t, DType arithmetic) {
  return {arithmetic,
          unit_roundoff(arithmetic),
          info(arithmetic).min_normal,
          t.function_u,
          t.exp_slope_u,
          t.sum_magnitude_u,
          t.sum_growth_u,
          t.tensor_core_u,
          t.serial_cap,
          t.storage_ulp};
}

/// The reference is itself a sound kernel, with neither tensor cores nor 16-bit storage.
ErrorModel own_model(DType arithmetic) {
  return model_of({.tensor_core_u = 0, .storage_ulp = 0}, arithmetic);
}

}  // namespace

const std::vector<std::string>& reference_names() {
  static const std::vector<std::string> names = {"auto", "fp32", "fp64", "mpfr"};
  return names;
}

Ladder::Ladder(const Expr& formula, const Rule& rule, std::optional<DType> operand_dtype, const Bench& bench)
    : program(formula),
      mode(is_float(rule.dtype()) || bench.reference == ReferenceMode::mpfr ? bench.reference
                                                                            : ReferenceMode::automatic) {
  const DType tier = mode == ReferenceMode::fp32 ? DType::fp32 : DType::fp64;
  if (tier == DType::fp32 && (rule.dtype() == DType::fp64 || (rule.exact() && !program.data_fits(tier)))) {
    decline("an fp32 reference cannot judge data that is wider than fp32. Use --reference auto");
  }
  const DType kernel = rule.dtype() == DType::fp64 ? DType::fp64 : DType::fp32;
  const NativeArithmetic& native = bench.instruction_set.arithmetic(tier);
  Setting setting{&native, &native,
                  rule.uses_budget() ? model_of(rule.thresholds(), kernel) : own_model(tier), false,
                  operand_dtype};

  // The reference's own error, as a share of the modelled one. Its blocked sums and 1-ULP functions stay
  // within half of what a kernel of the same precision is allowed.
  const double own = std::min(0.5, unit_roundoff(tier) / setting.model.roundoff);
  const double credit = rule.uses_budget() ? 1 : 0;
  // Where nothing above can settle a doubt, the output has the benefit of it.
  const bool has_mpfr = mode == ReferenceMode::automatic || mode == ReferenceMode::mpfr;
  const Trust trust = has_mpfr ? Trust{credit, own} : Trust{credit + own, 0};
  setting.model.storage /= std::max(1.0, trust.credit);

  if (mode != ReferenceMode::mpfr) wide.emplace(program, setting, bench.pool, trust);
  Setting thorough = setting;
  thorough.thorough = true;
  careful.emplace(program, thorough, bench.pool, trust);
  if (has_mpfr) {
    fp64_may_overflow =
        rule.dtype() == DType::fp64 || (is_float(rule.dtype()) && !program.data_fits(DType::fp32));
    precise.emplace(
        program,
        Setting{&bench.mpfr,
                nullptr,
                {},
                false,
                operand_dtype,
                mode == ReferenceMode::mpfr,
                mode == ReferenceMode::mpfr || fp64_may_overflow ? nullptr : &careful->computation},
        bench.pool, Trust{credit, 0});
  }

  if (mode == ReferenceMode::automatic && rule.uses_budget() &&
      (is_narrow_float(rule.dtype()) || rule.exact()) && rule.dtype() != DType::fp64 &&
      is_float(rule.dtype()) && program.data_fits(DType::fp32) &&
      element_count(program.shape()) > kFewElements) {
    // In fp32, the reference uses up the allowance for rounding itself: only that for storage is left.
    setting.arithmetic = setting.errors = &bench.instruction_set.arithmetic(DType::fp32);
    setting.model.roundoff = setting.model.min_normal = 0;
    narrow.emplace(program, setting, bench.pool, Trust{1, 0});
  }
}

std::vector<Estimate> Climber::careful(const Box& box) {
  if (!careful_) careful_.emplace(ladder_.careful->computation);
  const Tile tile = careful_->evaluate(box);
  const std::vector<double> values = careful_->doubles(tile.value, box.size());
  const std::vector<double> errors = careful_->doubles(tile.error, box.size());
  std::vector<Estimate> estimates(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) estimates[i] = {values[i], 0, errors[i]};
  return estimates;
}

std::vector<Estimate> Climber::precise(const Box& box) {
  std::vector<Estimate> estimates = careful(box);
  Computation& computation = ladder_.precise->computation;
  if (!precise_) precise_.emplace(computation);
  std::vector<double> values(estimates.size());
  std::vector<double> rests(estimates.size());
  computation.setting().arithmetic->store(values.data(), rests.data(), precise_->evaluate(box).value.get(),
                                          box.size());
  for (std::size_t i = 0; i < values.size(); ++i) estimates[i] = {values[i], rests[i], estimates[i].error};
  return estimates;
}

Element Climber::assess(const Rule& rule, const Box& element, long double got, bool confirm) {
  if (ladder_.mode != ReferenceMode::mpfr) {
    const Element first = rule.assess(careful(element)[0], ladder_.careful->trust, got);
    const bool notable = first.violates() || std::isinf(first.exact);
    const bool overflowed = ladder_.fp64_may_overflow && careful_->divided_by_infinity();
    if (!ladder_.precise || (first.certain && !overflowed && !(confirm && notable))) return first;
  }
  return rule.assess(precise(element)[0], ladder_.precise->trust, got);
}

}  // namespace opcheck
