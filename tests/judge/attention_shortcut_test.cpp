// The fused screen of attention may clear only what the formula's own budget clears.

#include <cmath>

#include "judge/references.hpp"
#include "ops/attention.hpp"
#include "ops/shapes.hpp"
#include "reference/mpfr_arithmetic.hpp"
#include "reference/shortcut.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

constexpr Index kQueries = 56;
constexpr Index kSeen = 300;
constexpr Index kHeadWidth = 8;

enum class Masking { none, causal, window, added };

/// With `heads`, two queries' heads share each of the keys'.
Attention attention_of(DType dtype, Masking masking, double sharpness, unsigned seed,
                       const Shape& heads = {}) {
  const auto shape = [&](Index sharing, Index tokens) {
    return heads.empty() ? Shape{tokens, kHeadWidth} : Shape{heads[0] / sharing, tokens, kHeadWidth};
  };
  Attention attention(random_tensor(dtype, shape(1, kQueries), seed, sharpness),
                      random_tensor(dtype, shape(2, kSeen), seed + 1),
                      random_tensor(dtype, shape(2, kSeen), seed + 2, 1, seed % 2), std::nullopt, dtype);
  if (masking == Masking::causal) attention.keep_band(kInf, 0);
  if (masking == Masking::window) attention.keep_band(9, 270);
  if (masking == Masking::added) attention.add(random_tensor(dtype, {kQueries, kSeen}, seed + 3, 3));
  return attention;
}

void expect_within_formula(const Output& expected, DType dtype, const InstructionSet& set,
                           std::optional<DType> operand_dtype = std::nullopt) {
  ThreadPool pool(1);
  const auto precise = make_mpfr_arithmetic(128);
  const Rule rule(Standard::budget, ThresholdTable({}, {}).get("sdpa", dtype), dtype, expected);
  References references(expected.value, rule, operand_dtype,
                        {Standard::budget, ReferenceMode::automatic, set, *precise, pool});
  const Box whole = Box::whole(expected.value.shape());
  const std::vector<Estimate> full = ReferenceEvaluator(references).careful(whole);

  // The bound is raised as far as it goes only where an output is far off.
  std::vector<double> outputs(full.size());
  for (Index i = 0; i < whole.size(); ++i) outputs[i] = full[i].value + (i % 89 == 3 ? 100 : 0);
  const Tensor got = Tensor::of(dtype, expected.value.shape(), outputs);
  ASSERT_TRUE(expected.shortcut);
  const Partition blocks = expected.shortcut->blocks();
  const Evaluator evaluator(references.wide->computation);
  std::vector<Box> pieces;  // As the blocks of a far longer sequence would be
  for (Index number = 0; number < blocks.count(); ++number) {
    const Partition cut(blocks[number], 40 * kHeadWidth);
    for (Index i = 0; i < cut.count(); ++i) pieces.push_back(cut[i]);
  }
  for (const Box& block : pieces) {
    const std::optional<Tile> tile = expected.shortcut->screen(
        references.wide->computation.setting(), rule.limits(references.wide->factors), block, got, false);
    ASSERT_TRUE(tile);
    const std::vector<double> values = evaluator.doubles(tile->value, block.size());
    const std::vector<double> errors = evaluator.doubles(tile->error, block.size());
    for (Index i = 0; i < block.size(); ++i) {
      const Estimate& formula = full[block.element(i).offset(whole.strides().data())];
      ASSERT_NEAR(values[i], formula.value, 1e-11) << i;
      ASSERT_LE(errors[i], formula.error * (1 + 1e-9)) << i;
    }
  }
}

TEST(AttentionShortcut, GivesTheFormulasValuesAndNoMoreThanItsBudget) {
  unsigned seed = 0;
  for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16}) {
    for (const Masking masking : {Masking::none, Masking::causal, Masking::window, Masking::added}) {
      for (const double sharpness : {0.1, 2.0, 30.0}) {
        SCOPED_TRACE(seed += 5);
        const auto& sets = usable_instruction_sets();
        const InstructionSet& set = sets[seed % sets.size()];
        const Attention attention = attention_of(dtype, masking, sharpness, seed);
        expect_within_formula(attention.result(), dtype, set);
        for (const auto which : {RowStatistic::peak, RowStatistic::total, RowStatistic::logsumexp})
          expect_within_formula(attention.statistic(which, 1 + seed % 2, nullptr), DType::fp32, set);
      }
    }
  }
}

/// The exact values, rounded to `dtype`.
Tensor computed(const Output& output, DType dtype) {
  ThreadPool pool(1);
  const auto precise = make_mpfr_arithmetic(128);
  const Rule rule(Standard::budget, ThresholdTable({}, {}).get("sdpa", dtype), dtype, output);
  References references(
      output.value, rule, std::nullopt,
      {Standard::budget, ReferenceMode::automatic, usable_instruction_sets()[0], *precise, pool});
  std::vector<double> values;
  for (const Estimate& estimate : ReferenceEvaluator(references).careful(Box::whole(output.value.shape())))
    values.push_back(estimate.value);
  return Tensor::of(dtype, output.shape, values);
}

TEST(AttentionShortcut, GivesTheGradientsValuesAndNoMoreThanTheirBudget) {
  unsigned seed = 0;
  for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16}) {
    for (const Masking masking : {Masking::none, Masking::causal, Masking::window, Masking::added}) {
      for (const bool saved : {false, true}) {
        SCOPED_TRACE(seed += 5);
        const Shape heads = seed % 3 == 0 ? Shape{4} : Shape{};
        Attention attention = attention_of(dtype, masking, seed % 4 == 0 ? 20 : 1, seed, heads);
        const Tensor y = computed(attention.result(), dtype);
        if (saved) {
          const Tensor rows = computed(attention.statistic(RowStatistic::logsumexp, 1, nullptr), DType::fp32);
          attention.take_saved(y, rows.reshaped(without_last(y.shape(), 1)));
        }
        const auto& sets = usable_instruction_sets();
        for (const char* argument : {"query", "key", "value"}) {
          SCOPED_TRACE(argument);
          expect_within_formula(attention.gradient(random_tensor(dtype, y.shape(), seed + 4), argument),
                                dtype, sets[seed % sets.size()]);
        }
      }
    }
  }
}

TEST(AttentionShortcut, RoundsWideOperandsAsAutocastDoes) {
  constexpr DType kNarrow = DType::bf16;
  const auto wide = [](Index rows, Index columns, unsigned seed) {
    return random_tensor(DType::fp32, {rows, columns}, seed);
  };
  Attention attention(wide(kQueries, kHeadWidth, 1), wide(kSeen, kHeadWidth, 2), wide(kSeen, kHeadWidth, 3),
                      std::nullopt, kNarrow);
  attention.add(wide(kQueries, kSeen, 4));
  const InstructionSet& set = usable_instruction_sets()[0];
  expect_within_formula(attention.result(), kNarrow, set, kNarrow);
  expect_within_formula(attention.gradient(wide(kQueries, kHeadWidth, 5), "key"), kNarrow, set, kNarrow);
  attention.take_saved(wide(kQueries, kHeadWidth, 6), random_tensor(DType::fp32, {kQueries}, 7, 0.1, 12));
  expect_within_formula(attention.gradient(wide(kQueries, kHeadWidth, 5), "query"), kNarrow, set, kNarrow);
}

/// Causal attention in double, by its definition. Each query sees `reach` keys beyond its own.
Tensor causal_attention(const Tensor& q, const Tensor& k, const Tensor& v, Index reach) {
  const std::vector<double> queries = q.values();
  const std::vector<double> keys = k.values();
  const std::vector<double> values = v.values();
  const Index tokens = q.extent(0);
  const Index width = q.extent(1);
  std::vector<double> y(tokens * width);
  for (Index i = 0; i < tokens; ++i) {
    double total = 0;
    for (Index j = 0; j <= std::min(i + reach, tokens - 1); ++j) {
      double score = 0;
      for (Index d = 0; d < width; ++d) score += queries[i * width + d] * keys[j * width + d];
      const double weight = std::exp(score / std::sqrt(static_cast<double>(width)));
      total += weight;
      for (Index d = 0; d < width; ++d) y[i * width + d] += weight * values[j * width + d];
    }
    for (Index d = 0; d < width; ++d) y[i * width + d] /= total;
  }
  return Tensor::of(q.dtype(), q.shape(), y);
}

TEST(AttentionShortcut, LeavesNoFaultUnseen) {
  const Options causal = with_attributes({"is_causal=true"});
  for (const DType dtype : {DType::fp32, DType::bf16}) {
    const Tensor q = random_tensor(dtype, {300, 16}, 1);
    const Tensor k = random_tensor(dtype, {300, 16}, 2);
    const Tensor v = random_tensor(dtype, {300, 16}, 3);
    const Tensor y = causal_attention(q, k, v, 0);
    const auto checked = [&](const Tensor& output) { return check_case("sdpa", {q, k, v}, output, causal); };
    EXPECT_TRUE(has_verdict(checked(y), Verdict::pass));
    EXPECT_TRUE(has_verdict(checked(causal_attention(q, k, v, 1)), Verdict::fail));
    for (const Index at : {Index{0}, Index{2500}, y.size() - 1}) {
      const Result result = checked(with_element(y, at, static_cast<double>(y.at(at)) + 0.25));
      ASSERT_TRUE(has_verdict(result, Verdict::fail));
      EXPECT_EQ(result.metrics->beyond, 1);
      EXPECT_TRUE(has_verdict(checked(with_element(y, at, kNaN)), Verdict::fail));
    }
  }
}

}  // namespace
}  // namespace opcheck::test
