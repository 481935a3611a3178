// Operators that cut images into patches and blocks, and put them together again.

#include "base/errors.hpp"
#include "ops/families.hpp"
#include "ops/shapes.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck {
namespace {

/// Between [channels·r·r, height, width] and [channels, height·r, width·r].
Output shuffled_pixels(const Arguments& a, bool enlarges) {
  const TypedExpr x = a.expr("input");
  const Index r = a.integers(enlarges ? "upscale_factor" : "downscale_factor", 1, 1)[0];
  if (x.rank() < 3 || (enlarges ? x.extent(-3) % (r * r) : x.extent(-2) % r + x.extent(-1) % r) != 0)
    reject("an image of shape {} cannot be rearranged by a factor of {}", to_string(x.shape()), r);
  const Index channels = x.extent(-3) / (enlarges ? r * r : 1);
  const Index height = x.extent(-2) / (enlarges ? 1 : r);
  const Index width = x.extent(-1) / (enlarges ? 1 : r);
  Shape shape = without_last(x.shape(), 3);
  const Index planes = element_count(shape) * channels;
  if (enlarges) {
    shape.insert(shape.end(), {channels, height * r, width * r});
    return exactly({x.reshaped({planes, r, r, height, width}).permuted({0, 3, 1, 4, 2}), shape});
  }
  shape.insert(shape.end(), {channels * r * r, height, width});
  return exactly({x.reshaped({planes, height, r, width, r}).permuted({0, 2, 4, 1, 3}), shape});
}

/// The places that a sliding window covers in an image.
struct PatchTable {
  PatchTable(const Arguments& a, Index height, Index width) {
    const Shape kernel = a.integers("kernel_size", 2, 1), dilation = a.integers("dilation", 2, 1);
    const Shape padding = a.integers("padding", 2, 0), stride = a.integers("stride", 2, 1);
    const Shape image{height, width};
    Shape count(2);
    for (int axis = 0; axis < 2; ++axis) {
      const Index room = image[axis] + 2 * padding[axis] - dilation[axis] * (kernel[axis] - 1) - 1;
      if (room < 0) reject("the window is larger than an image of shape {}", to_string(image));
      count[axis] = room / stride[axis] + 1;
    }
    const Shape all{kernel[0], kernel[1], count[0], count[1]};
    places.resize(table_size(1.0L * all[0] * all[1] * all[2] * all[3]));
    taps = kernel[0] * kernel[1];
    windows = count[0] * count[1];
    for (Index i = 0; i < std::ssize(places); ++i) {
      const Shape at = unravel(i, all);
      const Index row = at[0] * dilation[0] + at[2] * stride[0] - padding[0];
      const Index column = at[1] * dilation[1] + at[3] * stride[1] - padding[1];
      places[i] = row < 0 || row >= height || column < 0 || column >= width ? -1 : row * width + column;
    }
  }

  Shape places;  ///< For each tap and within it each window; -1 in the padding
  Index taps;
  Index windows;
};

Output image_to_columns(const Arguments& a) {
  const TypedExpr x = a.expr("input");
  if (x.rank() != 3 && x.rank() != 4)
    reject("an image has 3 or 4 axes, not the shape {}", to_string(x.shape()));
  const PatchTable table(a, x.extent(-2), x.extent(-1));
  Shape shape = without_last(x.shape(), 2);
  const TypedExpr planes = x.reshaped({element_count(shape), x.extent(-2) * x.extent(-1)});
  shape.back() *= table.taps;
  shape.push_back(table.windows);
  return exactly({take(planes, 1, table.places), shape});
}

/// PyTorch's CPU kernel adds into the result itself, so each sum is stored on the way.
Output columns_to_image(const Arguments& a) {
  const TypedExpr x = a.expr("input");
  const Shape size = a.integers("output_size", 2, 1);
  const PatchTable table(a, size[0], size[1]);
  if (x.rank() < 2 || x.extent(-1) != table.windows || x.extent(-2) % table.taps != 0)
    reject("the shape {} is not that of {} windows of {} taps", to_string(x.shape()), table.windows,
           table.taps);
  Shape shape = without_last(x.shape(), 1);
  shape.back() /= table.taps;
  const Expr terms = x.reshaped({element_count(shape), std::ssize(table.places)});
  const auto added = [&](const Expr& each) { return scatter_add(each, 1, table.places, size[0] * size[1]); };
  const Expr additions = maximum(added(broadcast(1, {1, std::ssize(table.places)})) - 2, 0);
  shape.insert(shape.end(), size.begin(), size.end());
  return {
      with_storage_error(added(terms), added(abs(terms)) * minimum(additions, 2 * sqrt(additions)), a.dtype),
      shape};
}

}  // namespace

std::vector<Operator> patch_operators() {
  const auto moving = [](Operator op) {
    op.yields = Yields::promoted;
    return op.with_gradient("input").with(Trait::selects);
  };
  const auto gradient_of_columns = [](const Arguments& a, const std::string&) {
    const Shape size{a.expr("input").extent(-2), a.expr("input").extent(-1)};
    return columns_to_image(a.with({{"output_size", size}}).with_operand("input", a.expr("grad_output")));
  };
  return {
      moving({"pixel_shuffle", "Tensor input, upscale_factor",
              [](const Arguments& a) { return shuffled_pixels(a, true); }}),
      moving({"pixel_unshuffle", "Tensor input, downscale_factor",
              [](const Arguments& a) { return shuffled_pixels(a, false); }}),
      moving({"im2col", "Tensor input, kernel_size, dilation=1, padding=0, stride=1", image_to_columns})
          .with_gradient("input", gradient_of_columns),
      Operator{"col2im", "Tensor input, output_size, kernel_size, dilation=1, padding=0, stride=1",
               columns_to_image, Yields::promoted}
          .with_gradient("input")
          .with(Trait::sums),
  };
}

}  // namespace opcheck
