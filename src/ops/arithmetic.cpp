// Elementwise arithmetic and casts.

#include <limits>

#include "base/errors.hpp"
#include "ops/operator.hpp"

namespace opcheck {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

Expr scaled_other(const Arguments& a) {
  const Expr other = a.tensor("other");
  return a.real("alpha") == 1 ? other : stored(other * a.tensor("alpha"), a.dtype);
}

Expr add(const Arguments& a) { return a.tensor("input") + scaled_other(a); }

Expr sub(const Arguments& a) { return a.tensor("input") - scaled_other(a); }

Expr mul(const Arguments& a) { return Expr(a.tensor("input")) * a.tensor("other"); }

Expr div(const Arguments& a) {
  const Expr quotient = Expr(a.tensor("input")) / a.tensor("other");
  const std::string mode = a.text("rounding_mode");
  if (mode == "floor") return floor(stored(quotient, a.dtype));
  if (mode == "trunc") return trunc(stored(quotient, a.dtype));
  if (mode != "none") reject("'rounding_mode' must be None, floor or trunc, not {}", mode);
  // PyTorch divides a number by a tensor through the tensor's reciprocal, which it stores.
  return a.tensors.contains("input") ? quotient : stored_at_any_scale(quotient, a.dtype);
}

Output power(const Arguments& a) {
  const Expr x = a.tensor("input");
  const Tensor exponent = a.tensor("exponent");
  const Expr general = pow(x, exponent);
  if (!is_float(a.dtype)) return where(less(exponent, 0), trunc(exact(general)), general);
  // Kernels have products and roots of their own for these exponents.
  const long double known = exponent.rank() == 0 ? exponent.at(0) : kNaN;
  const Expr square = x * x;
  if (known == 2) return with_library_error(square, square);
  if (known == 3 || known == -2) return stored_at_any_scale(general, a.dtype);
  Output output = general;
  if (known == 0.5) output.also = sqrt(x);
  if (known == -0.5) output.also = 1 / stored(sqrt(x), a.dtype);
  return output;
}

Expr reciprocal(const Expr& x) { return 1 / x; }

/// A float that an integer dtype cannot hold converts to anything.
Output cast(const Arguments& a) {
  const Tensor x = a.tensor("input");
  if (is_float(a.dtype) || !is_float(x.dtype()) || a.dtype == DType::boolean) return exactly(Expr(x));
  const DTypeInfo& range = info(a.dtype);
  const Expr whole = trunc(x);
  const Expr too_low = less(whole, range.is_signed ? -range.max - 1 : 0);
  return exactly(where(less(whole, range.max + 1) - too_low, whole, kNaN));
}

Operator binary_operator(std::string name, const char* signature, Formula formula,
                         Yields yields = Yields::promoted) {
  return {std::move(name), signature, std::move(formula), yields, WideOperands::maybe_rounded, true};
}

}  // namespace

std::vector<Operator> arithmetic_operators() {
  return {
      unary_operator("exp", exp),
      unary_operator("log", log),
      unary_operator("sqrt", sqrt),
      unary_operator("rsqrt", rsqrt),
      unary_operator("reciprocal", reciprocal),
      binary_operator("pow", "Operand input, Operand exponent", power),
      binary_operator("add", "Operand input, Operand other, alpha=1", add),
      binary_operator("sub", "Operand input, Operand other, alpha=1", sub),
      binary_operator("mul", "Operand input, Operand other", mul),
      binary_operator("div", "Operand input, Operand other, rounding_mode=None", div, Yields::floating),
      {"cast", "Tensor input, dtype=None", cast, Yields::promoted, WideOperands::via_fp32, true},
  };
}

}  // namespace opcheck
