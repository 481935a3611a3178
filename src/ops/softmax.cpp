#include "ops/families.hpp"
#include "ops/shapes.hpp"

namespace opcheck {
namespace {

Expr shifted(const Expr& x, Index axis) { return x - exact(max(x, {axis})); }

Expr softmax(const Arguments& a) { return softmax_along(a.expr("input"), softmax_axis(a), a.dtype); }

Expr log_softmax(const Arguments& a) { return log_softmax_along(a.expr("input"), softmax_axis(a)); }

/// A row with every score masked gives zeros.
Expr safe_softmax(const Arguments& a) {
  const Expr x = a.expr("input");
  const Expr all_masked = equal(exact(max(x, {softmax_axis(a)})), -kInfinity);
  return where(all_masked, 0, softmax_along(where(all_masked, 0, x), softmax_axis(a), a.dtype));
}

/// CUDA's kernel takes g·y - y·Σ(g·y), with g·y stored.
Expr through_softmax(const Expr& g, const Expr& y, Index axis, DType dtype) {
  const Expr weighted = stored(g * y, dtype);
  return with_storage_error(y * (g - sum(weighted, {axis})), g * y, dtype) + with_library_error(0, weighted);
}

Expr through_log_softmax(const Expr& g, const Expr& y, Index axis) { return g - exp(y) * sum(g, {axis}); }

Output gradient_of_softmax(const Arguments& a, const std::string&) {
  return softmax_gradient(a.expr("grad_output"), softmax(a), softmax_axis(a), a.dtype);
}

Output gradient_of_log_softmax(const Arguments& a, const std::string&) {
  // A forward kernel that passes may have stored both terms of its result.
  const Index axis = softmax_axis(a);
  const Expr s = shifted(a.expr("input"), axis);
  const Expr saved = stored(stored(s, a.dtype) - stored(log(sum(exp(s), {axis})), a.dtype), a.dtype);
  return through_log_softmax(a.expr("grad_output"), saved, axis);
}

std::vector<Guess> softmax_guesses(const Arguments& a, bool from_module) {
  if (!from_module) return {};
  Guess axes{"dim", {}};
  for (Index axis = -1; axis >= -a.expr("input").rank(); --axis) axes.values.emplace_back(axis);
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

Expr softmax_gradient(const Expr& g, const Expr& y, Index axis, DType dtype) {
  return through_softmax(g, stored(y, dtype), axis, dtype);
}

std::vector<Operator> softmax_operators() {
  const char* from_result = "Tensor grad_output, Tensor output, dim=-1, dtype=None";
  const auto of_softmax = [](const Arguments& a) {
    return through_softmax(a.expr("grad_output"), a.expr("output"), a.integer("dim"), a.dtype);
  };
  const auto of_log_softmax = [](const Arguments& a) {
    return through_log_softmax(a.expr("grad_output"), a.expr("output"), a.integer("dim"));
  };
  return {softmax_operator("softmax", softmax, gradient_of_softmax).with(Trait::at_most_one),
          softmax_operator("log_softmax", log_softmax, gradient_of_log_softmax),
          Operator{"safe_softmax", "Tensor input, dim=-1, dtype=None", safe_softmax, Yields::floating,
                   WideOperands::autocast}
              .with(Trait::at_most_one),
          gradient_from_result("softmax", from_result, of_softmax, false),
          gradient_from_result("log_softmax", from_result, of_log_softmax, false)};
}

}  // namespace opcheck
