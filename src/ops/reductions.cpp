#include "ops/operator.hpp"
#include "ops/shapes.hpp"

namespace opcheck {
namespace {

/// A `dtype` converts the terms, not the total.
Expr terms(const Arguments& a) {
  const Tensor x = a.tensor("input");
  return is_float(x.dtype()) && !is_float(a.dtype) ? trunc(x) : Expr(x);
}

Formula reduction(Expr (*reduce)(const Expr&, const Axes&)) {
  return [reduce](const Arguments& a) {
    const Expr x = terms(a);
    const Axes axes = reduced_axes(a, x.rank());
    return Output(reduce(x, axes), reduced_shape(a, x.shape(), axes));
  };
}

Expr running_sum(const Arguments& a) { return cumsum(terms(a), a.integer("dim")); }

}  // namespace

std::vector<Operator> reduction_operators() {
  const char* over_axes = "Tensor input, dim=None, keepdim=False, dtype=None";
  return {
      {"sum", over_axes, reduction(sum), Yields::accumulated, WideOperands::autocast},
      {"mean", over_axes, reduction(mean), Yields::floating, WideOperands::autocast},
      {"cumsum", "Tensor input, dim=-1, dtype=None", running_sum, Yields::accumulated,
       WideOperands::autocast},
  };
}

}  // namespace opcheck
