#include "ops/operator.hpp"
#include "ops/shapes.hpp"
#include "ops/windows.hpp"

namespace opcheck {
namespace {

Output convolve(const Arguments& a, int dimensions) {
  const Convolution c(a, dimensions);
  const Windows windows = convolution_windows(c);
  const Expr x = gathered(windows.base, windows.offsets);
  const Index filters = c.weight.extent(0) / c.groups;
  const Expr y = contract(c.weight.reshaped({c.groups, filters, x.shape()[2]}), x, Layout::plain,
                          factor_dtype(c.input, a.dtype));
  if (!a.has("bias")) return {y, c.result};
  return {
      accumulate(y, per_channel(a, "bias", c.weight.extent(0), 0).reshaped({c.groups, filters, 1}), a.dtype),
      c.result};
}

Operator convolution(std::string name, int dimensions) {
  return {std::move(name),
          "Tensor input, Tensor weight, Tensor bias=None, stride=1, padding=0, dilation=1, groups=1",
          [dimensions](const Arguments& a) { return convolve(a, dimensions); }, Yields::promoted,
          WideOperands::autocast};
}

}  // namespace

std::vector<Operator> convolution_operators() { return {convolution("conv1d", 1), convolution("conv2d", 2)}; }

}  // namespace opcheck
