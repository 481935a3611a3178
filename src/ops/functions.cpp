// Mathematical functions of one tensor.

#include "ops/families.hpp"

namespace opcheck {
namespace {

Expr negate(const Expr& x) { return -x; }
Expr reciprocal(const Expr& x) { return 1 / x; }
Expr exp2(const Expr& x) { return exp(x * literal(log(Expr(2)))); }
Expr log2(const Expr& x) { return log(x) / literal(log(Expr(2))); }
Expr log10(const Expr& x) { return log(x) / literal(log(Expr(10))); }
Expr atan(const Expr& x) { return apply(Unary::atan, x); }
Expr tan(const Expr& x) { return sin(x) / cos(x); }
Expr ceil(const Expr& x) { return -floor(-x); }

/// Ties go to the even neighbour.
Expr nearest_even(const Expr& x) {
  const Expr below = floor(x);
  const Expr fraction = exact(x - below);
  const Expr odd = exact(below - 2 * floor(exact(below / 2)));
  return exact(below + where(equal(fraction, 0.5), odd, less(0.5, fraction)));
}

Operator exact_operator(std::string name, Expr (*function)(const Expr&)) {
  Operator op = unary_operator(std::move(name), function);
  op.formula = [function](const Arguments& a) { return exactly(function(a.tensor("input"))); };
  op.yields = Yields::promoted;
  return op;
}

/// The sign of NaN is 0 in PyTorch, and NaN in NumPy, ONNX and Eigen.
Operator sign_operator() {
  Operator op = exact_operator("sign", sign);
  op.formula = [](const Arguments& a) {
    const Expr x = a.tensor("input");
    Output output = exactly(sign(x));
    output.also = where(equal(x, x), output.value, x);
    return output;
  };
  return op;
}

}  // namespace

std::vector<Operator> function_operators() {
  return {
      unary_operator("exp", exp),
      unary_operator("exp2", exp2),
      unary_operator("expm1", expm1),
      unary_operator("log", log),
      unary_operator("log2", log2),
      unary_operator("log10", log10),
      unary_operator("log1p", log1p),
      unary_operator("sqrt", sqrt),
      unary_operator("rsqrt", rsqrt),
      unary_operator("reciprocal", reciprocal),
      unary_operator("erf", erf),
      unary_operator("erfc", erfc),
      unary_operator("sin", sin),
      unary_operator("cos", cos),
      unary_operator("tan", tan),
      unary_operator("atan", atan),
      exact_operator("neg", negate),
      exact_operator("abs", abs),
      sign_operator(),
      exact_operator("floor", floor),
      exact_operator("ceil", ceil),
      exact_operator("trunc", trunc),
      exact_operator("round", nearest_even),
  };
}

}  // namespace opcheck
