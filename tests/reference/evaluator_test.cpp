#include "reference/evaluator.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "reference/instruction_set.hpp"
#include "reference/integer_arithmetic.hpp"
#include "reference/mpfr_arithmetic.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

const Arithmetic& mpfr() {
  static const auto arithmetic = make_mpfr_arithmetic(128);
  return *arithmetic;
}

const NativeArithmetic& fp64() { return find_instruction_set("auto").arithmetic(DType::fp64); }

std::vector<double> values_of(const Expr& formula, const Arithmetic& arithmetic,
                              std::optional<Box> box = std::nullopt) {
  ThreadPool pool(2);
  const Program program(formula);
  Setting setting;
  setting.arithmetic = &arithmetic;
  Computation computation(program, setting, pool);
  Evaluator evaluator(computation);
  if (!box) box = Box::whole(formula.shape());
  return evaluator.doubles(evaluator.evaluate(*box).value, box->size());
}

/// In every native arithmetic, within `ulps` of MPFR at max(|value|, floor).
void expect_as_mpfr(const Expr& formula, double ulps, double floor = 0) {
  const std::vector<double> exact = values_of(formula, mpfr());
  for (const InstructionSet& set : usable_instruction_sets()) {
    for (const DType dtype : {DType::fp32, DType::fp64}) {
      const std::vector<double> got = values_of(formula, set.arithmetic(dtype));
      for (std::size_t i = 0; i < got.size(); ++i) {
        const bool same = round_to(dtype, exact[i]) == got[i] || (std::isnan(exact[i]) && std::isnan(got[i]));
        ASSERT_TRUE(same ||
                    std::abs(got[i] - exact[i]) <= ulps * ulp(dtype, std::max(std::abs(exact[i]), floor)))
            << set.name << ' ' << name(dtype) << " element " << i << ": " << got[i] << " for " << exact[i];
      }
    }
  }
}

Tensor awkward_values(unsigned seed) {
  std::vector<double> values = random_tensor(DType::fp32, {203}, seed, 3).values();
  values.insert(values.end(), {0.0, -0.0, 1, -1, 1e-30, 1e-40, 80, -80, 200, -200, kInf, -kInf, kNaN});
  std::shuffle(values.begin(), values.end(), std::mt19937(seed));
  return Tensor::of(DType::fp32, {static_cast<Index>(values.size())}, values);
}

TEST(Primitives, UnaryFunctionsAgreeWithMpfr) {
  for (int function = 0; function <= static_cast<int>(Unary::atan); ++function) {
    SCOPED_TRACE(function);
    expect_as_mpfr(apply(static_cast<Unary>(function), awkward_values(1)), 3);
  }
}

TEST(Primitives, BinaryFunctionsAgreeWithMpfr) {
  for (int function = 0; function <= static_cast<int>(Binary::equal); ++function) {
    SCOPED_TRACE(function);
    expect_as_mpfr(apply(static_cast<Binary>(function), awkward_values(2).sliced(0, 0, 60).unsqueezed(1),
                         awkward_values(3)),
                   1);
  }
}

TEST(Primitives, EveryDtypeLoadsAtAnyStride) {
  for (const DType dtype : all_dtypes()) {
    const Tensor x =
        mapped(random_tensor(DType::fp32, {5, 37}, 4, 20), dtype, [](double v) { return std::abs(v); });
    for (const InstructionSet& set : usable_instruction_sets()) {
      EXPECT_EQ(values_of(x, set.arithmetic(DType::fp64)), x.values()) << name(dtype);
      EXPECT_EQ(values_of(x.transposed(), set.arithmetic(DType::fp64)), x.transposed().values())
          << name(dtype);
    }
  }
}

TEST(Primitives, ProductsOfAllEdgeSizesAgreeWithMpfr) {
  unsigned seed = 0;
  for (const Shape& sizes : std::vector<Shape>{
           {1, 1, 1}, {1, 300, 7}, {7, 5, 1}, {5, 0, 3}, {6, 16, 64}, {13, 259, 131}, {3, 9, 70}}) {
    const Tensor a = random_tensor(DType::fp16, {2, sizes[0], sizes[1]}, ++seed);
    const Tensor b = random_tensor(DType::bf16, {sizes[1], sizes[2]}, ++seed);
    const auto scale = static_cast<double>(sizes[1]);
    expect_as_mpfr(contract(a, b, Layout::plain, DType::fp32), 4, scale);
    expect_as_mpfr(contract(a, b.transposed(), Layout::transposed, DType::fp32), 4, scale);
  }
}

Tile tile_of(const Expr& formula, const NativeArithmetic& native, const ErrorModel& model, bool thorough) {
  ThreadPool pool(1);
  const Program program(formula);
  Computation computation(program, {&native, &native, model, thorough, std::nullopt}, pool);
  return Evaluator(computation).evaluate(Box::whole(formula.shape()));
}

std::vector<double> as_doubles(const NativeArithmetic& native, const Buffer& buffer, Index count) {
  std::vector<double> values(count);
  native.store(values.data(), nullptr, buffer.get(), count);
  return values;
}

/// A matrix of whole numbers from -8 to 8, so that products are exact, laid out in one of five ways.
Expr stored_matrix(std::mt19937& random, Index rows, Index columns) {
  const std::array dtypes{DType::fp64, DType::fp32, DType::fp16, DType::bf16, DType::int8};
  const auto numbers = [&](const Shape& shape) {
    return mapped(random_tensor(DType::fp32, shape, random(), 3), dtypes[random() % dtypes.size()],
                  [](double x) { return std::clamp(std::round(x), -8.0, 8.0); });
  };
  const auto shuffled = [&](Index count, Index stride) {
    Shape offsets = merged_offsets({{count, stride}});
    std::ranges::shuffle(offsets, random);
    return offsets;
  };
  switch (random() % 5) {
    case 0: return numbers({rows, columns});
    case 1: return numbers({columns, rows}).transposed();
    case 2: return numbers({rows + 2, 2 * columns + 1}).sliced(0, 1, rows).sliced(1, 1, columns, 2);
    case 3: return numbers({1, columns}).expanded({rows, columns});
    default: return gathered(numbers({rows, columns}), {shuffled(rows, columns), shuffled(columns, 1)});
  }
}

TEST(Primitives, ProductsReadFactorsOfAnyLayoutAndDtypeInPlace) {
  std::mt19937 random(1);
  const auto one_of = [&](const Shape& sizes) { return sizes[random() % sizes.size()]; };
  for (int trial = 0; trial < 80; ++trial) {
    const Index rows = one_of({1, 2, 3, 6, 7, 17});
    const Index terms = one_of({1, 3, 64, 257, 530});
    const Index columns = one_of({1, 2, 15, 16, 65, 130});
    const bool transposed = random() % 2 == 0;
    const Expr a = stored_matrix(random, rows, terms);
    const Expr b = transposed ? stored_matrix(random, columns, terms) : stored_matrix(random, terms, columns);
    const std::vector<double> left = values_of(a, mpfr());
    const std::vector<double> right = values_of(b, mpfr());
    std::vector<double> exact(rows * columns);
    for (Index i = 0; i < rows * columns; ++i) {
      for (Index k = 0, j = i % columns; k < terms; ++k)
        exact[i] += left[i / columns * terms + k] * right[transposed ? j * terms + k : k * columns + j];
    }
    const Expr product = contract(a, b, transposed ? Layout::transposed : Layout::plain, DType::fp32);
    for (const InstructionSet& set : usable_instruction_sets()) {
      for (const DType dtype : {DType::fp32, DType::fp64}) {
        const NativeArithmetic& native = set.arithmetic(dtype);
        ASSERT_EQ(as_doubles(native, tile_of(product, native, {}, false).value, rows * columns), exact)
            << set.name << ' ' << name(dtype) << " trial " << trial;
      }
    }
  }
}

TEST(Primitives, TheQuickBudgetOfAProductIsNeverAboveTheFullOne) {
  const ErrorModel model{.roundoff = 0x1p-24, .sum_magnitude = 2, .sum_growth = 1, .tensor_core = 1};
  unsigned seed = 0;
  for (const Index terms : {5, 200, 1100}) {
    for (const double mean : {0.0, 3.0}) {
      for (const DType dtype : {DType::fp32, DType::bf16}) {
        const Tensor a = random_tensor(dtype, {4, terms}, ++seed, 1, mean);
        const Tensor b = random_tensor(dtype, {4, terms}, ++seed, 1, -mean);
        const Expr product = contract(a, b, Layout::transposed, dtype);
        const std::vector<double> quick =
            as_doubles(fp64(), tile_of(product, fp64(), model, false).error, 16);
        const std::vector<double> full = as_doubles(fp64(), tile_of(product, fp64(), model, true).error, 16);
        for (int i = 0; i < 16; ++i) {
          EXPECT_GT(quick[i], 0);
          EXPECT_LE(quick[i], full[i] * (1 + 1e-9)) << terms << " terms, element " << i;
        }
      }
    }
  }
}

TEST(Primitives, MpfrKeepsWhatDoubleLoses) {
  const Tensor terms = Tensor::of(DType::fp64, {3}, {1e30, 1, -1e30});
  EXPECT_EQ(values_of(sum(terms, {0}), mpfr())[0], 1);
  EXPECT_EQ(values_of(pi(), mpfr())[0], M_PI);
}

TEST(Evaluator, AnyBoxIsThatPartOfTheWhole) {
  const Expr x = random_tensor(DType::fp32, {3, 9, 11}, 5);
  const Expr w = random_tensor(DType::fp32, {11, 11}, 6);
  const Expr formula =
      cumsum(contract(exp(x - max(x, {-1})), w, Layout::plain, DType::fp32) / sum(x * x, {0, 2}), 1);
  const std::vector<double> whole = values_of(formula, fp64());
  const Partition boxes(Box::whole(formula.shape()), PerAxis{2, 4, 5});
  Index seen = 0;
  for (Index number = 0; number < boxes.count(); ++number) {
    const std::vector<double> part = values_of(formula, fp64(), boxes[number]);
    for (Index i = 0; i < boxes[number].size(); ++i, ++seen) {
      ASSERT_NEAR(part[i], whole[boxes[number].element(i).offset(row_major_strides(formula.shape()).data())],
                  1e-14);
    }
  }
  EXPECT_EQ(seen, 3 * 9 * 11);
}

TEST(Evaluator, ListsOfAnyLengthAndSpreadAreAddedUp) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 60; ++trial) {
    const Index outer = 1 + trial % 2 * 2;
    const Index inner = trial % 3 == 0 ? 1 : 3;
    const Index extent = trial % 5 < 2 ? 40 : 9000;
    const Tensor stored = mapped(random_tensor(DType::fp32, {inner, extent, outer}, trial, 9), DType::fp16,
                                 [](double x) { return std::round(x); });
    const Tensor x = trial % 4 < 2 ? stored.permuted({2, 1, 0}) : stored.permuted({2, 1, 0}).contiguous();
    const unsigned longest = trial % 7 < 2 ? 1 : trial % 7 == 2 ? 3 : 400;
    const Index lists = longest == 400 ? 30 : 900;
    Segments segments;
    for (Index list = 0; list < lists; ++list) {
      for (auto n = random() % (longest + 1); n > 0; --n) segments.positions.push_back(random() % extent);
      segments.close();
    }
    const std::vector<double> terms = x.values();
    const Box box{
        3, {outer / 2, 2, inner / 2}, {outer - outer / 2, trial % 11 < 4 ? 2 : lists / 2, inner - inner / 2}};
    std::vector<double> sums(box.size());
    for (Index i = 0; i < box.size(); ++i) {
      const PerAxis at = box.element(i).start;
      for (Index k = segments.starts[at[1]]; k < segments.starts[at[1] + 1]; ++k)
        sums[i] += terms[(at[0] * extent + segments.positions[k]) * inner + at[2]];
    }
    for (const Expr& input : {Expr(x), Expr(x) * 1}) {
      ASSERT_EQ(values_of(combine(input, 1, segments), fp64(), box), sums) << "trial " << trial;
      ASSERT_EQ(values_of(combine(input, 1, segments), mpfr(), box), sums) << "trial " << trial;
    }
  }
}

TEST(Primitives, ExactIntegersAgreeWithMpfrOrGiveUp) {
  const Shape numbers{0,         1,        -1, 2, 7, -8, 1000003, Index{1} << 53, (Index{1} << 53) + 1,
                      INT64_MAX, INT64_MIN};
  const Tensor b = Tensor::of_indices({std::ssize(numbers)}, numbers);
  const Expr a = b.unsqueezed(1);
  const auto low_bits = [](const Expr& x) { return x - 0x1p32 * floor((x + 0.5) / 0x1p32); };
  const std::vector<std::pair<Expr, Index>> formulas{
      // With the number of elements that may stay unknown
      {a + b, 0},
      {a - b, 0},
      {a * b, 4},
      {floor(a / b), 11},
      {trunc(a / b), 11},
      {maximum(a, -abs(b)), 0},
      {where(less(a, b), a, equal(a, b)), 0},
      {cumsum(a + b, 1) + sum(a - b, {0}), 0},
      {pow(b, 2), 2},
      {contract(a, b.unsqueezed(0), Layout::plain, DType::int64), 4},
      {floor(Expr(b) / 2 + Expr(b) / 2), 6}};
  for (const auto& [formula, most_unknown] : formulas) {
    const std::vector<double> exact = values_of(low_bits(formula), *make_mpfr_arithmetic(256));
    const std::vector<double> got = values_of(low_bits(formula), integer_arithmetic());
    EXPECT_LE(std::ranges::count_if(got, [](double x) { return std::isnan(x); }), most_unknown);
    for (std::size_t i = 0; i < got.size(); ++i) ASSERT_TRUE(std::isnan(got[i]) || got[i] == exact[i]) << i;
  }
}

TEST(Evaluator, LongSumsComeInChunks) {
  constexpr Index kLength = 1500001;
  const Expr x = positions({kLength});
  EXPECT_EQ(values_of(sum(x, {0}), fp64())[0], 1500000.0 * 1500001 / 2);
  EXPECT_EQ(values_of(max(x, {0}), fp64())[0], 1500000);
  EXPECT_EQ(values_of(cumsum(x, 0), fp64(), Box::whole({kLength}).element(1000000))[0],
            1000000.0 * 1000001 / 2);
}

}  // namespace
}  // namespace opcheck::test
