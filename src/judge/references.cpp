#include "judge/references.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "reference/integer_arithmetic.hpp"

namespace opcheck {
namespace {

/// Up to this many, a cheaper screen saves no time, and would only blur the metrics.
constexpr Index kFewElements = 4096;

double unit_roundoff(DType dtype) { return ulp(dtype, 1) / 2; }

ErrorModel model_of(const Thresholds& t, DType arithmetic) {
  return {arithmetic,
          unit_roundoff(arithmetic),
          format_of(arithmetic).min_normal,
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

/// Whether the formula is one long product of tensors, with at most a scale and an addend.
bool is_plain_product(const Program& program) {
  constexpr Index kFewestTerms = 256;
  constexpr Index kShortestSide = 32;
  const std::vector<int> products = program.aligned(program.root(), Node::Kind::contract);
  if (products.size() != 1) return false;
  const Node* product = program.steps()[products[0]].node;
  const auto is_plain = [product](const Program::Step& step) {
    const Node& node = *step.node;
    return !node.shared && (&node == product || is_source(node) || node.kind == Node::Kind::broadcast ||
                            node.kind == Node::Kind::sum_allowance ||
                            (node.kind == Node::Kind::binary &&
                             (node.binary == Binary::add || node.binary == Binary::multiply)));
  };
  return product->terms >= kFewestTerms &&
         std::min(product->shape.back(), product->shape.end()[-2]) >= kShortestSide &&
         std::ranges::all_of(product->inputs, [](const auto& input) { return is_source(*input); }) &&
         std::ranges::all_of(program.steps(), is_plain);
}

/// Whether half of the budget that these thresholds give a sum covers the reference's own error.
bool covers_own_sums(const Thresholds& thresholds) {
  const Thresholds usual;
  return thresholds.sum_magnitude_u >= usual.sum_magnitude_u && thresholds.sum_growth_u >= usual.sum_growth_u;
}

}  // namespace

const std::vector<std::string>& reference_names() {
  static const std::vector<std::string> names = {"auto", "fp32", "fp64", "mpfr"};
  return names;
}

References::References(const Expr& formula, const Rule& rule, std::optional<DType> operand_dtype,
                       const JudgeContext& context)
    : program(formula),
      mode(is_float(rule.dtype()) || context.reference == ReferenceMode::mpfr ? context.reference
                                                                              : ReferenceMode::automatic) {
  const DType tier = mode == ReferenceMode::fp32 ? DType::fp32 : DType::fp64;
  if (tier == DType::fp32 && (rule.dtype() == DType::fp64 || (rule.exact() && !program.data_fits(tier)))) {
    decline("an fp32 reference cannot judge data that is wider than fp32. Use --reference auto");
  }
  const DType kernel = rule.dtype() == DType::fp64 ? DType::fp64 : DType::fp32;
  const NativeArithmetic& native = context.instruction_set.arithmetic(tier);
  Setting setting{&native, &native,
                  rule.uses_budget() ? model_of(rule.thresholds(), kernel) : own_model(tier), false,
                  operand_dtype};

  // The reference's own error, as a share of the modelled one. Its blocked sums and 1-ULP functions stay
  // within half of what a kernel of the same precision is allowed.
  const double own = std::min(0.5, unit_roundoff(tier) / setting.model.roundoff);
  const double granted = rule.uses_budget() ? 1 : 0;
  // Where nothing above can settle a doubt, the output has the benefit of it.
  const bool has_mpfr = mode == ReferenceMode::automatic || mode == ReferenceMode::mpfr;
  const ErrorFactors factors = has_mpfr ? ErrorFactors{granted, own} : ErrorFactors{granted + own, 0};
  setting.model.storage /= std::max(1.0, factors.granted);

  if (mode != ReferenceMode::mpfr) wide.emplace(program, setting, context.pool, factors);
  Setting thorough = setting;
  thorough.thorough = true;
  careful.emplace(program, thorough, context.pool, factors);
  if (has_mpfr) {
    fp64_may_overflow =
        rule.dtype() == DType::fp64 || (is_float(rule.dtype()) && !program.data_fits(DType::fp32));
    precise.emplace(
        program,
        Setting{&context.mpfr,
                nullptr,
                {},
                false,
                operand_dtype,
                mode == ReferenceMode::mpfr,
                mode == ReferenceMode::mpfr || fp64_may_overflow ? nullptr : &careful->computation},
        context.pool, ErrorFactors{granted, 0});
  }

  if (mode == ReferenceMode::automatic && !is_float(rule.dtype()) && !rule.uses_budget() &&
      !program.has(Node::Kind::simulated)) {
    integers.emplace(program, Setting{&integer_arithmetic(), nullptr, {}, false, operand_dtype}, context.pool,
                     ErrorFactors{0, 0});
  }

  if (mode == ReferenceMode::automatic && rule.uses_budget() && !rule.exact() &&
      rule.dtype() == DType::fp32 && !operand_dtype && covers_own_sums(rule.thresholds()) &&
      program.data_fits(DType::fp32) && is_plain_product(program)) {
    // As precise as the kernel, so like fp64 for an fp64 kernel it takes half of the budget.
    Setting single = setting;
    single.arithmetic = single.errors = &context.instruction_set.arithmetic(DType::fp32);
    single.model.min_normal = 0;  // A lower bound may leave out what is subnormal, which would be slow
    short_sums.emplace(program, single, context.pool, ErrorFactors{1, 0.5});
  }

  if (mode == ReferenceMode::automatic && rule.uses_budget() &&
      (is_narrow_float(rule.dtype()) || rule.exact()) && rule.dtype() != DType::fp64 &&
      is_float(rule.dtype()) && program.data_fits(DType::fp32) &&
      element_count(program.shape()) > kFewElements) {
    // In fp32, the reference uses up the allowance for rounding itself: only that for storage is left.
    setting.arithmetic = setting.errors = &context.instruction_set.arithmetic(DType::fp32);
    setting.model.roundoff = setting.model.min_normal = 0;
    narrow.emplace(program, setting, context.pool, ErrorFactors{1, 0});
  }
}

std::vector<Estimate> ReferenceEvaluator::careful(const Box& box) {
  if (!careful_) careful_.emplace(references_.careful->computation);
  const Tile tile = careful_->evaluate(box);
  const std::vector<double> values = careful_->doubles(tile.value, box.size());
  const std::vector<double> errors = careful_->doubles(tile.error, box.size());
  std::vector<Estimate> estimates(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) estimates[i] = {values[i], 0, errors[i]};
  return estimates;
}

std::vector<Estimate> ReferenceEvaluator::precise(const Box& box) {
  std::vector<Estimate> estimates = careful(box);
  Computation& computation = references_.precise->computation;
  if (!precise_) precise_.emplace(computation);
  std::vector<double> values(estimates.size());
  std::vector<double> rests(estimates.size());
  computation.setting().arithmetic->store(values.data(), rests.data(), precise_->evaluate(box).value.get(),
                                          box.size());
  for (std::size_t i = 0; i < values.size(); ++i) estimates[i] = {values[i], rests[i], estimates[i].error};
  return estimates;
}

Element ReferenceEvaluator::assess(const Rule& rule, const Box& element, long double got, bool confirm) {
  if (references_.mode != ReferenceMode::mpfr) {
    const Element first = rule.assess(careful(element)[0], references_.careful->factors, got);
    const bool notable = first.violates() || std::isinf(first.exact);
    const bool overflowed = references_.fp64_may_overflow && careful_->divided_by_infinity();
    if (!references_.precise || (first.certain && !overflowed && !(confirm && notable))) return first;
  }
  return rule.assess(precise(element)[0], references_.precise->factors, got);
}

}  // namespace opcheck
