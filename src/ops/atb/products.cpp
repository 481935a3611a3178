// Batched, quantised and distributed forms of a linear layer.

#include "base/errors.hpp"
#include "ops/atb/families.hpp"
#include "ops/atb/host.hpp"
#include "ops/shapes.hpp"

namespace opcheck::atb {
namespace {

/// x times a weight of shape [..., N, K], which is read along the axis on which its elements are neighbours.
Expr times(const Tensor& x, const Tensor& weight) {
  if (weight.rank() >= 2 && weight.strides().back() != 1)
    return contract(x, weight.transposed(), Layout::plain, x.dtype());
  return contract(x, weight, Layout::transposed, x.dtype());
}

Expr linear(const Arguments& a) {
  Expr y = times(a.tensor("input"), a.tensor("weight"));
  if (!a.has("scale")) return a.has("bias") ? accumulate(y, a.tensor("bias"), a.dtype) : y;
  if (a.has("bias")) y = y + a.tensor("bias");
  y = y * a.tensor("scale");
  if (!a.has("row_scale")) return y;
  const Tensor scale = a.tensor("row_scale");
  Shape rows = without_last(y.shape(), 1);
  if (scale.size() != element_count(rows)) rows = {rows.back()};
  return y * scale.reshaped(rows).unsqueezed(-1);
}

/// The sum of the ranks' products or, with one weight, the product of the joined inputs.
Outputs linear_parallel(const Arguments& a) {
  std::vector<Tensor> inputs = a.tensor_list("inputs");
  const std::vector<Tensor> weights = a.tensor_list("weights");
  if (weights.size() == 1) inputs = {joined(inputs, 0)};
  if (weights.size() != inputs.size())
    reject("{} inputs cannot share {} weights", inputs.size(), weights.size());
  const auto share = [&](std::size_t rank) {
    Tensor x = inputs[rank];
    if (a.has("row_block")) {
      const Index rows = x.extent(0) / std::ssize(inputs);
      x = x.sliced(0, a.integers("row_block", 1, 0)[0] * rows, rows);
    }
    return times(x, weights[rank]);
  };
  // As before a bias, a product may be stored before anything is added to it.
  Expr y = inputs.size() > 1 ? stored(share(0), a.dtype) : share(0);
  for (std::size_t rank = 1; rank < inputs.size(); ++rank) y = y + stored(share(rank), a.dtype);
  if (a.has("residual")) y = stored(y, a.dtype) + a.tensor("residual");
  return {y, copied(inputs[0])};
}

}  // namespace

std::vector<Operator> product_family() {
  return {
      Operator{"atb_linear",
               "Tensor input, Tensor weight, Tensor bias=None, Tensor scale=None, Tensor row_scale=None",
               linear}
          .with(Trait::product | Trait::matmul),
      Operator{"atb_linear_parallel",
               "Tensor[] inputs, Tensor[] weights, Tensor residual=None, row_block=None", linear_parallel}
          .with(Trait::product),
  };
}

}  // namespace opcheck::atb
