#include "analysis/advise/blocks.hpp"

#include <algorithm>
#include <cmath>

namespace opcheck::advise {
namespace {

Expr saturated_to(const Expr& x, DType dtype) {
  return quantized(minimum(maximum(x, -format_of(dtype).max), format_of(dtype).max), dtype);
}

/// The OCP specification's rule: the block's largest magnitude lands in the elements' last binade.
Expr microscale(const Expr& peak, DType elements) {
  const double last_binade = std::exp2(std::logb(format_of(elements).max));
  const Expr quotient = maximum(peak / last_binade, format_of(DType::fp8_e8m0).lowest);
  const Expr nearest = saturated_to(quotient, DType::fp8_e8m0);
  return where(less(quotient, nearest), nearest / 2, nearest);
}

Expr two_level_scale(const Expr& peak, const BlockFormat& format, double largest) {
  const double most = format_of(format.elements).max;
  const double whole = largest > 0 ? largest / (most * format_of(format.scales).max) : 1;
  return saturated_to(maximum(peak / most / whole, format_of(format.scales).min_normal), format.scales) *
         whole;
}

}  // namespace

Expr rounded_in_blocks(const Expr& x, int axis, const BlockFormat& format, double largest) {
  const Index length = x.shape()[axis];
  const Index blocks = divide_up(length, format.size);
  Shape padded(blocks * format.size, -1);
  Shape block_of(length);
  for (Index i = 0; i < length; ++i) {
    padded[i] = i;
    block_of[i] = i / format.size;
  }
  Shape by_block = x.shape();
  by_block[axis] = blocks;
  Shape split = by_block;
  split.insert(split.begin() + axis + 1, format.size);
  const Expr peak = reshape(max(abs(reshape(take(x, axis, padded), split)), {axis + 1}), by_block);
  const Expr scale = take(is_scale_float(format.scales) ? microscale(peak, format.elements)
                                                        : two_level_scale(peak, format, largest),
                          axis, block_of);
  return saturated_to(x / scale, format.elements) * scale;
}

}  // namespace opcheck::advise
