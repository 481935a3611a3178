#pragma once

#include <vector>

#include "reference/expr.hpp"

namespace opcheck {

/// A formula's result, and the gradient that flows back into it.
struct Seed {
  Expr result;
  Expr gradient;
};

/// The gradient with respect to `operand`, a row-major tensor that the formulas read directly or through
/// views. Its elements are in the operand's order. Frameworks compose such gradients from kernels that each
/// store a result in `dtype`, and the budget allows for that. Products and running sums have no rule here.
Expr differentiate(const std::vector<Seed>& seeds, const Tensor& operand, DType dtype);

/// The same for an operand that another formula computes. It must be a step that nothing else uses.
Expr differentiate_computed(const std::vector<Seed>& seeds, const Expr& operand, DType dtype);

}  // namespace opcheck
