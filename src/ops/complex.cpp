// Complex numbers, held as their real and imaginary parts along a last axis of 2.

#include "base/errors.hpp"
#include "ops/families.hpp"

namespace opcheck {
namespace {

struct ComplexParts {
  Expr real;
  Expr imaginary;
};

ComplexParts complex_parts(const TypedExpr& z) {
  if (z.extent(-1) != 2)
    reject("a complex tensor needs its two parts along the last axis, and {} has not", to_string(z.shape()));
  return {z.sliced(-1, 0, 1), z.sliced(-1, 1, 1)};
}

Expr complex_of(const Expr& real, const Expr& imaginary) { return where(positions({2}), imaginary, real); }

Expr complex_mul(const Arguments& a) {
  const ComplexParts z = complex_parts(a.expr("input"));
  const ComplexParts w = complex_parts(a.expr("other"));
  return complex_of(z.real * w.real - z.imaginary * w.imaginary, z.real * w.imaginary + z.imaginary * w.real);
}

Expr from_polar(const Arguments& a) {
  const Expr size = a.expr("abs").unsqueezed(-1);
  const Expr angle = a.expr("angle").unsqueezed(-1);
  return complex_of(size * cos(angle), size * sin(angle));
}

Output from_parts(const Arguments& a) {
  return exactly(complex_of(a.expr("real").unsqueezed(-1), a.expr("imag").unsqueezed(-1)));
}

}  // namespace

std::vector<Operator> complex_operators() {
  return {
      {"complex_mul", "Tensor input, Tensor other", complex_mul},
      {"polar", "Tensor abs, Tensor angle", from_polar},
      Operator{"complex", "Tensor real, Tensor imag", from_parts}.with(Trait::selects),
  };
}

}  // namespace opcheck
