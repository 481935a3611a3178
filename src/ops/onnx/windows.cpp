// Convolutions and pools whose padding differs between the ends of an axis.

#include "ops/windows.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "ops/onnx/families.hpp"
#include "reference/value_reader.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck::onnx {
namespace {

int spatial_rank(const TypedExpr& x) {
  if (x.rank() < 3) reject("the input must be [batch, channels, ...], not {}", to_string(x.shape()));
  return x.rank() - 2;
}

Output convolution(const Arguments& a) {
  const TypedExpr x = a.expr("input");
  const int dimensions = spatial_rank(x);
  Shape before = a.integers("before", dimensions, 0);
  const Shape after = a.integers("after", dimensions, 0);
  Shape shape = x.shape();
  for (int axis = 0; axis < dimensions; ++axis) shape[axis + 2] += before[axis] + after[axis];
  before.insert(before.begin(), 2, 0);
  const auto pad = [&](const Tensor& tensor) {
    return padded(tensor, shape, before, Shape(shape.size(), 1));
  };
  const Arguments unpadded = a.with_operand(
      "input", x.tensor() != nullptr ? TypedExpr(pad(*x.tensor())) : x.picked(pad(x.numbers())));
  const Output y = apply_operator(fmt::format("conv{}d", dimensions), unpadded)[0];
  if (!a.has("addend")) return {activated(y.value, a), y.shape};
  const Expr addend = a.expr("addend").reshaped(y.value.shape());
  // The sum may start from the addend, whose size then counts in every rounding.
  const double terms = static_cast<double>(element_count(std::span(a.expr("weight").shape()).subspan(1)));
  const Expr total = stored(y.value, a.dtype) + with_library_error(addend, addend * (std::sqrt(terms) / 4));
  return {activated(total, a), y.shape};
}

/// The general operator's result, less "crop" elements at the end of each axis.
Output cropped_transposed_convolution(const Arguments& a) {
  const int dimensions = spatial_rank(a.expr("input"));
  const Output y = apply_operator(fmt::format("conv_transpose{}d", dimensions), a)[0];
  const Shape crop = a.integers("crop", dimensions, 0);
  const Shape strides = row_major_strides(y.shape);
  Shape shape = y.shape;
  std::vector<std::pair<Index, Index>> kept;
  for (int axis = 2; axis < rank_of(shape); ++axis) {
    shape[axis] -= crop[axis - 2];
    if (shape[axis] < 0) reject("the padding is larger than the result");
    kept.emplace_back(shape[axis], strides[axis]);
  }
  return {take(y.value, -1, merged_offsets(kept)), shape};
}

/// The windows over the flattened spatial axes, and how many taps of each lie within the padding's ends.
struct Pool {
  explicit Pool(const Arguments& a) : input(a.expr("input")), shape(input.shape()) {
    const int dimensions = spatial_rank(input);
    const auto list = [&](const char* name, Index least) { return a.integers(name, dimensions, least); };
    const Shape size = list("kernel_size", 1), stride = list("stride", 1), dilation = list("dilation", 1);
    const Shape before = list("before", 0), after = list("after", 0), counts = list("output_size", 0);
    std::ranges::copy(counts, shape.begin() + 2);
    // The loops below also visit the taps that lie in the padding.
    long double visits = 0;
    for (int axis = 0; axis < dimensions; ++axis)
      visits += std::min(size[axis], before[axis] + input.extent(axis + 2) + after[axis]);
    require_steps(visits * table_size(element_count(counts)));
    for (Index number = 0; number < element_count(counts); ++number) {
      const Shape at = unravel(number, counts);
      Shape members{0};
      double taps = 1;
      for (int axis = 0; axis < dimensions; ++axis) {
        const Index extent = input.extent(axis + 2);
        Shape line;
        Index reached = 0;
        for (Index place = at[axis] * stride[axis] - before[axis];
             reached < size[axis] && place < extent + after[axis]; ++reached, place += dilation[axis]) {
          if (place >= 0 && place < extent) line.push_back(place);
        }
        for (Index& member : members) member *= extent;
        members = outer_sum(members, line);
        taps *= static_cast<double>(reached);
      }
      if (members.empty()) decline("a window holds nothing but padding, for which ONNX defines no result");
      table_size(windows.positions.size() + members.size());
      windows.positions.insert(windows.positions.end(), members.begin(), members.end());
      windows.close();
      divisors.push_back(a.flag("count_include_pad") ? taps : static_cast<double>(members.size()));
    }
    input = input.reshaped({shape[0] * shape[1], element_count(std::span(input.shape()).subspan(2))});
  }

  TypedExpr input;  ///< [plane, place]
  Shape shape;
  Segments windows;
  std::vector<double> divisors;
};

/// The indices count over the whole input. Of equal maxima any may be named.
Outputs largest(const Pool& pool, const Arguments& a) {
  Shape plane_shape = a.expr("input").shape();
  plane_shape.erase(plane_shape.begin(), plane_shape.begin() + 2);
  const Index places = pool.input.extent(1);
  const auto index_of = [&](Index position) {
    if (!a.flag("column_major")) return position;
    const Shape at = unravel(position % places, plane_shape);
    Index index = 0;
    for (int axis = rank_of(at) - 1; axis >= 0; --axis) index = index * plane_shape[axis] + at[axis];
    return position - position % places + index;
  };
  const Tensor* claimed = claimed_output(a, 1);
  const Shape claims = claimed != nullptr && claimed->shape() == pool.shape ? integers_of(*claimed) : Shape();
  const auto x = all_values(a.order_of(pool.input));
  table_size(element_count(pool.shape));
  require_steps(1.0L * pool.input.extent(0) * pool.windows.positions.size());
  Shape table;
  Shape indices;
  for (Index first = 0; first < std::ssize(x); first += places) {
    for (Index window = 0; window < pool.windows.count(); ++window) {
      Index best = -1;
      for (Index i = pool.windows.starts[window]; i < pool.windows.starts[window + 1]; ++i) {
        const Index at = first + pool.windows.positions[i];
        if (best < 0 || x[at] > x[best] || std::isnan(x[at]) ||
            (x[at] == x[best] && !claims.empty() && index_of(at) == claims[table.size()]))
          best = at;
      }
      table.push_back(best);
      indices.push_back(index_of(best));
    }
  }
  return {exactly(take_flat(pool.input, table, pool.shape)),
          exactly(Expr(Tensor::of_indices(pool.shape, indices)))};
}

Outputs pool(const Arguments& a) {
  const Pool p(a);
  const std::string function = a.text("function");
  if (function == "max") return largest(p, a);
  if (function == "lp")
    return Output(pow(combine(pow(abs(p.input), a.real("p")), 1, p.windows), 1 / Expr(a.real("p"))), p.shape);
  if (function != "avg") reject("'function' must be max, avg or lp, not {}", function);
  const Expr divisors = constants(Tensor::of(DType::fp32, {p.windows.count()}, p.divisors));
  return Output(combine(p.input, 1, p.windows) / divisors, p.shape);
}

}  // namespace

std::vector<Operator> window_family() {
  return {
      Operator{
          "onnx_conv",
          "Tensor input, Tensor weight, Tensor bias=None, Tensor addend=None, stride=1, before=0, after=0, "
          "dilation=1, groups=1, activation=None, alpha=None, beta=None",
          convolution, Yields::promoted}
          .with(Trait::product | Trait::convolution),
      Operator{
          "onnx_conv_transpose",
          "Tensor input, Tensor weight, Tensor bias=None, stride=1, padding=0, output_padding=0, crop=0, "
          "groups=1, dilation=1",
          cropped_transposed_convolution, Yields::promoted}
          .with(Trait::product | Trait::convolution),
      Operator{"onnx_pool",
               "Tensor input, function, kernel_size, output_size, stride=1, dilation=1, before=0, after=0, "
               "count_include_pad=False, p=2, column_major=False",
               pool, Yields::promoted}
          .with(Trait::reduces),
  };
}

}  // namespace opcheck::onnx
