// Matrix products.

#include "base/errors.hpp"
#include "ops/operator.hpp"
#include "ops/shapes.hpp"

namespace opcheck {
namespace {

/// NumPy's matmul: a vector counts as a matrix whose extra axis is dropped again.
Output multiply(Tensor a, Tensor b, DType dtype) {
  if (a.rank() == 0 || b.rank() == 0) reject("a matrix product needs operands of at least one dimension");
  const DType factors = factor_dtype(a, dtype);
  const bool a_is_vector = a.rank() == 1;
  const bool b_is_vector = b.rank() == 1;
  if (a_is_vector) a = a.unsqueezed(0);
  if (b_is_vector) b = b.unsqueezed(1);
  if (a.extent(-1) != b.extent(-2))
    reject("the shapes {} and {} cannot be multiplied", to_string(a.shape()), to_string(b.shape()));
  Shape shape = broadcast_shapes(without_last(a.shape(), 2), without_last(b.shape(), 2));
  if (!a_is_vector) shape.push_back(a.extent(-2));
  if (!b_is_vector) shape.push_back(b.extent(-1));
  if (b.rank() == 2) a = as_matrix(a);
  // Each operand is read along the axis on which its elements are neighbours.
  if (b.strides().end()[-2] == 1) return {contract(a, b.transposed(), Layout::transposed, factors), shape};
  return {contract(a, b, Layout::plain, factors), shape};
}

Output matmul(const Arguments& a) { return multiply(a.tensor("input"), a.tensor("other"), a.dtype); }

/// alpha·product + beta·addend. A beta of 0 drops the addend, NaN and all.
Output plus(Output product, const Tensor& addend, DType dtype, double alpha = 1, double beta = 1) {
  const Tensor spread = addend.expanded(product.shape);
  const bool by_column =
      addend.rank() <= 1 && !product.shape.empty() && product.shape.back() == product.value.shape().back();
  const Expr term = by_column ? addend : spread.reshaped(product.value.shape());
  if (beta == 0) return {stored(product.value, alpha == 1 ? DType::fp32 : dtype) * alpha, product.shape};
  return {accumulate(product.value, beta == 1 ? term : stored(term * beta, dtype), dtype, alpha),
          product.shape};
}

Output linear(const Arguments& a) {
  const Tensor weight = a.tensor("weight");
  if (weight.rank() > 2 || weight.extent(-1) != a.tensor("input").extent(-1)) {
    reject("an input of shape {} needs a weight of shape [outputs, {}], not {}",
           to_string(a.tensor("input").shape()), a.tensor("input").extent(-1), to_string(weight.shape()));
  }
  const Output product =
      multiply(a.tensor("input"), weight.rank() == 2 ? weight.transposed() : weight, a.dtype);
  return a.has("bias") ? plus(product, a.tensor("bias"), a.dtype) : product;
}

Output addmm(const Arguments& a) {
  return plus(multiply(a.tensor("mat1"), a.tensor("mat2"), a.dtype), a.tensor("input"), a.dtype,
              a.real("alpha"), a.real("beta"));
}

Operator product_operator(std::string name, const char* signature, Formula formula) {
  return {std::move(name), signature, std::move(formula), Yields::promoted, WideOperands::autocast};
}

}  // namespace

std::vector<Operator> product_operators() {
  return {
      product_operator("linear", "Tensor input, Tensor weight, Tensor bias=None", linear),
      product_operator("matmul", "Tensor input, Tensor other", matmul),
      product_operator("mm", "Tensor input, Tensor other", matmul),
      product_operator("bmm", "Tensor input, Tensor other", matmul),
      product_operator("addmm", "Tensor input, Tensor mat1, Tensor mat2, beta=1, alpha=1", addmm),
  };
}

}  // namespace opcheck
