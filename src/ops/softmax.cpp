#include "ops/families.hpp"
#include "ops/shapes.hpp"

namespace opcheck {
namespace {

Expr shifted(const Expr& x, Index axis) { return x - exact(max(x, {axis})); }

Expr softmax(const Arguments& a) { return softmax_along(a.tensor("input"), softmax_axis(a), a.dtype); }

Expr log_softmax(const Arguments& a) { return log_softmax_along(a.tensor("input"), softmax_axis(a)); }

Output gradient_of_softmax(const Arguments& a, const std::string&) {
  return softmax_gradient(a.tensor("grad_output"), softmax(a), softmax_axis(a), a.dtype);
}

Output gradient_of_log_softmax(const Arguments& a, const std::string&) {
  const Expr g = a.tensor("grad_output");
  return g - exp(stored(log_softmax(a), a.dtype)) * sum(g, {softmax_axis(a)});
}

std::vector<Guess> softmax_guesses(const Arguments& a, bool from_module) {
  if (!from_module) return {};
  Guess axes{"dim", {}};
  for (Index axis = -1; axis >= -a.tensor("input").rank(); --axis) axes.values.emplace_back(axis);
  return {axes};
}

Operator softmax_operator(std::string name, Formula formula, Gradient gradient) {
  return Operator{std::move(name),        "Tensor input, dim=-1, dtype=None",
                  std::move(formula),     Yields::floating,
                  WideOperands::autocast, false,
                  softmax_guesses}
      .with_gradient("input", std::move(gradient));
}

}  // namespace

Expr softmax_along(const Expr& x, Index axis, DType dtype) {
  const Expr e = exp(shifted(x, axis));
  // Kernels may keep e in the output until they scale it.
  return stored_at_any_scale(e, dtype) / sum(e, {axis});
}

Expr log_softmax_along(const Expr& x, Index axis) {
  const Expr s = shifted(x, axis);
  return s - log(sum(exp(s), {axis}));
}

/// CUDA's kernel takes g·y - y·Σ(g·y), with g·y stored.
Expr softmax_gradient(const Expr& g, const Expr& y, Index axis, DType dtype) {
  const Expr saved = stored(y, dtype);
  const Expr weighted = stored(g * saved, dtype);
  return with_storage_error(saved * (g - sum(weighted, {axis})), g * saved, dtype) +
         with_library_error(0, weighted);
}

std::vector<Operator> softmax_operators() {
  return {softmax_operator("softmax", softmax, gradient_of_softmax),
          softmax_operator("log_softmax", log_softmax, gradient_of_log_softmax)};
}

}  // namespace opcheck
