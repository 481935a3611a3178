#include "base/errors.hpp"
#include "ops/operator.hpp"

namespace opcheck {
namespace {

/// The weight that GELU gives x. Kernels form the first two as (1 + erf)/2 and (1 + tanh)/2, which cancel for
/// negative x: the value comes from a form that does not, and the budget from theirs. That of erf is
/// doubled for Abramowitz and Stegun's formula 7.1.26, which oneDNN, and so PyTorch, evaluates to about 10u.
Expr gelu_weight(const Expr& x, const std::string& form) {
  if (form == "none" || form == "erf")
    return with_library_error(0.5 * erfc(x * literal(-sqrt(Expr(0.5)))), 1);
  if (form == "tanh") {
    const Expr cubic = x * (1 + literal(Expr(44715) / 1e6) * (x * x));
    return with_library_error(sigmoid(literal(sqrt(8 / pi())) * cubic), 0.5);
  }
  if (form == "quick" || form == "sigmoid") return sigmoid(literal(Expr(1702) / 1000) * x);
  reject("'approximate' must be erf (or none), tanh or quick, not {}", form);
}

Expr gelu(const Arguments& a) {
  const Expr x = a.tensor("input");
  return gate(x, gelu_weight(x, a.text("approximate")));
}

std::vector<Guess> gelu_guesses(const Arguments&, bool from_module) {
  if (!from_module) return {};
  return {{"approximate", {std::string("erf"), std::string("tanh")}}};
}

Expr silu(const Expr& x) { return gate(x, sigmoid(x)); }

Output relu(const Arguments& a) { return exactly(maximum(a.tensor("input"), 0)); }

}  // namespace

std::vector<Operator> activation_operators() {
  return {
      {.name = "gelu",
       .signature = "Tensor input, approximate=erf",
       .formula = gelu,
       .elementwise = true,
       .guesses = gelu_guesses},
      unary_operator("silu", silu),
      {.name = "relu",
       .signature = "Tensor input",
       .formula = relu,
       .yields = Yields::promoted,
       .elementwise = true},
      unary_operator("sigmoid", sigmoid),
      unary_operator("tanh", tanh),
  };
}

}  // namespace opcheck
