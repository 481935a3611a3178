// One operator's result as the operand of another.

#include <cmath>

#include "base/errors.hpp"
#include "runner/check_setup.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

constexpr Index kRows = 6;
constexpr Index kInner = 40;
constexpr Index kColumns = 24;

Arguments then(const Outputs& earlier, DType dtype) {
  Arguments next;
  next.dtype = dtype;
  return next.with_operand("input", earlier[0].as_operand(dtype));
}

/// transpose(rms_norm(silu(linear(input, weight))))
Outputs chain(const Arguments& a) {
  const Outputs gated = apply_operator("silu", then(apply_operator("linear", a), a.dtype));
  const Outputs normalized = apply_operator("rms_norm", then(gated, a.dtype).with({{"eps", 1e-6}}));
  return apply_operator("transpose",
                        then(normalized, a.dtype).with({{"dim0", Index{0}}, {"dim1", Index{1}}}));
}

/// The same in plain loops, with each step's result rounded to `kept`.
Tensor by_loops(const Tensor& x, const Tensor& w, DType kept, Index terms) {
  std::vector<double> result(kRows * kColumns);
  for (Index row = 0; row < kRows; ++row) {
    std::vector<double> gated;
    double squares = 0;
    for (Index column = 0; column < kColumns; ++column) {
      double sum = 0;
      for (Index k = 0; k < terms; ++k)
        sum += static_cast<double>(x.at(row * kInner + k) * w.at(column * kInner + k));
      sum = round_to(kept, sum);
      gated.push_back(round_to(kept, sum / (1 + std::exp(-sum))));
      squares += gated.back() * gated.back();
    }
    for (Index column = 0; column < kColumns; ++column)
      result[column * kRows + row] = gated[column] / std::sqrt(squares / kColumns + 1e-6);
  }
  return Tensor::of(x.dtype(), {kColumns, kRows}, result);
}

TEST(Composition, AChainOfOperatorsHasABudgetOfItsOwn) {
  const Operator op{"chain", "Tensor input, Tensor weight", chain};
  const CheckSetup setup{Options()};
  const Procedure procedure = setup.procedure();
  for (const DType dtype : {DType::fp32, DType::bf16}) {
    const Tensor x = random_tensor(dtype, {kRows, kInner}, 1);
    const Tensor w = random_tensor(dtype, {kColumns, kInner}, 2, 0.2);
    const auto result_of = [&](DType kept, Index terms) {
      const Arguments arguments{&op.signature, {{"input", x}, {"weight", w}}, {}, {}, dtype};
      Result result;
      judge(op, arguments, {Reading()}, Candidates{{{by_loops(x, w, kept, terms), "loops"}}},
            procedure.thresholds, procedure.context, result);
      return result;
    };
    EXPECT_TRUE(has_verdict(result_of(DType::fp64, kInner), Verdict::pass));
    EXPECT_TRUE(has_verdict(result_of(dtype, kInner), Verdict::pass));
    const Result lost_term = result_of(dtype, kInner - 1);
    EXPECT_TRUE(has_verdict(lost_term, Verdict::fail));
    EXPECT_TRUE(contains(lost_term.message, "leaves out the last of the 40 terms"));
  }
}

TEST(Composition, OutsideAGraphAnOperatorThatNeedsValuesAtOnceSaysSo) {
  const Arguments arguments = then(Expr(random_tensor(DType::fp32, {4}, 1)) * 2, DType::fp32);
  EXPECT_THROW(apply_operator("sort", arguments), Unsupported);
}

}  // namespace
}  // namespace opcheck::test
