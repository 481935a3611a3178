#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "ops/families.hpp"
#include "ops/shapes.hpp"
#include "reference/value_reader.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck {
namespace {

/// The windows along one axis, without their padding, and the size of each with it.
struct AxisWindows {
  std::vector<Shape> members;
  Shape padded_sizes;
};

AxisWindows sliding(const Arguments& a, int dimensions, int axis, Index extent) {
  const Index size = a.integers("kernel_size", dimensions, 1)[axis];
  const Index stride = a.integers("stride").empty() ? size : a.integers("stride", dimensions, 1)[axis];
  const Index padding = a.integers("padding", dimensions, 0)[axis];
  const Index dilation = a.has("dilation") ? a.integers("dilation", dimensions, 1)[axis] : 1;
  const Index room =
      extent + 2 * padding - dilation * (size - 1) - 1 + (a.flag("ceil_mode") ? stride - 1 : 0);
  if (room < 0 || 2 * padding > size)
    reject("a window of {} with padding {} does not fit an axis of {} elements", size, padding, extent);
  const Index steps = room / stride;
  table_size((steps + 1.0L) * std::max<Index>(std::min(size, extent), 1));
  AxisWindows windows;
  for (Index start = -padding; start + padding <= room && start < extent; start += stride) {
    Shape& members = windows.members.emplace_back();
    const Index first = start < 0 ? start + divide_up(-start, dilation) * dilation : start;
    for (Index at = first; at < std::min(start + size * dilation, extent); at += dilation)
      members.push_back(at);
    windows.padded_sizes.push_back(std::min(start + size, extent + padding) - start);
  }
  return windows;
}

AxisWindows adaptive(const Arguments& a, int dimensions, int axis, Index extent) {
  const Index count = a.integers("output_size", dimensions, 0)[axis];
  table_size(count + extent);
  AxisWindows windows;
  for (Index i = 0; i < count; ++i) {
    Shape& members = windows.members.emplace_back();
    for (Index at = i * extent / count; at < divide_up((i + 1) * extent, count); ++at) members.push_back(at);
    windows.padded_sizes.push_back(std::ssize(members));
  }
  return windows;
}

/// The windows over the flattened spatial axes.
struct Pooling {
  Pooling(const Arguments& a, int dimensions)
      : input(a.expr("input")), shape(without_last(input.shape(), dimensions)) {
    if (input.rank() <= dimensions)
      reject("{}-D pooling needs more axes than {}", dimensions, to_string(input.shape()));
    planes = element_count(shape);
    segments = {{0, 1}, {0}};
    for (int axis = 0; axis < dimensions; ++axis) {
      const Index extent = input.extent(axis - dimensions);
      const AxisWindows windows = (a.has("output_size") ? adaptive : sliding)(a, dimensions, axis, extent);
      long double members = 0;
      for (const Shape& window : windows.members) members += window.size();
      table_size(
          std::max(members * segments.positions.size(), 1.0L * windows.members.size() * segments.count()));
      Segments finer;
      std::vector<double> sizes;
      for (Index list = 0; list < segments.count(); ++list) {
        for (std::size_t w = 0; w < windows.members.size(); ++w) {
          for (Index i = segments.starts[list]; i < segments.starts[list + 1]; ++i) {
            for (const Index member : windows.members[w])
              finer.positions.push_back(segments.positions[i] * extent + member);
          }
          finer.close();
          sizes.push_back(padded_sizes[list] * static_cast<double>(windows.padded_sizes[w]));
        }
      }
      segments = std::move(finer);
      padded_sizes = std::move(sizes);
      shape.push_back(std::ssize(windows.members));
      places *= extent;
    }
  }

  TypedExpr input;
  Shape shape;
  Index planes = 1;
  Index places = 1;
  Segments segments;
  std::vector<double> padded_sizes{1};
};

Output average(const Arguments& a, int dimensions) {
  const Pooling p(a, dimensions);
  std::vector<double> divisors = p.padded_sizes;
  for (Index i = 0; i < p.segments.count(); ++i) {
    if (!a.flag("count_include_pad"))
      divisors[i] = static_cast<double>(p.segments.starts[i + 1] - p.segments.starts[i]);
    if (a.has("divisor_override")) divisors[i] = a.real("divisor_override");
  }
  const Expr total = combine(p.input.reshaped({p.planes, p.places}), 1, p.segments);
  return {total / constants(Tensor::of(DType::fp32, {p.segments.count()}, divisors)), p.shape};
}

/// The first of equal maxima, unless the output under test names another.
Outputs largest(const Arguments& a, int dimensions) {
  const Pooling p(a, dimensions);
  const auto values = all_values(a.order_of(p.input));
  const Tensor* claimed = claimed_output(a, 1);
  const Shape claims = claimed != nullptr && claimed->shape() == p.shape ? integers_of(*claimed) : Shape();
  table_size(element_count(p.shape));
  require_steps(1.0L * p.planes * p.segments.positions.size());
  Shape places;
  Shape table;
  for (Index plane = 0; plane < p.planes; ++plane) {
    const double* x = values.data() + plane * p.places;
    for (Index list = 0; list < p.segments.count(); ++list) {
      const Index* first = p.segments.positions.data() + p.segments.starts[list];
      const Index* last = p.segments.positions.data() + p.segments.starts[list + 1];
      if (first == last) reject("a window holds nothing but padding");
      Index best = *first;
      for (const Index* at = first; at != last; ++at)
        best = x[*at] > x[best] || std::isnan(x[*at]) ? *at : best;
      const Index* claim = claims.empty() ? last : std::find(first, last, claims[places.size()]);
      if (claim != last && (x[*claim] == x[best] || std::isnan(x[*claim]))) best = *claim;
      places.push_back(best);
      table.push_back(plane * p.places + best);
    }
  }
  const Outputs outputs{exactly(take_flat(p.input, table, p.shape)),
                        exactly(Expr(Tensor::of_indices(p.shape, places)))};
  return a.flag("return_indices") ? outputs : first_required(outputs);
}

/// Each window's gradient goes to the place that the forward call chose, where that is known.
Output gradient_of_largest(const Arguments& a, int dimensions) {
  if (!a.has("saved.indices"))
    return differentiated([dimensions](const Arguments& b) { return largest(b, dimensions); }, a, "input");
  const Pooling p(a, dimensions);
  Shape table = integers_of(a.tensor("saved.indices").reshaped(p.shape));
  for (Index i = 0; i < std::ssize(table); ++i) {
    if (table[i] < 0 || table[i] >= p.places)
      reject("the index {} is outside a plane of {} elements", table[i], p.places);
    table[i] += i / p.segments.count() * p.places;
  }
  return scatter_add(a.expr("grad_output").reshaped({std::ssize(table)}), 0, table, p.input.size());
}

}  // namespace

std::vector<Operator> pooling_operators() {
  constexpr Traits kAverage = Trait::reduces | Trait::no_growth;
  constexpr Traits kMaximum = Trait::selects | Trait::piecewise;
  std::vector<Operator> operators;
  for (int dimensions = 1; dimensions <= 3; ++dimensions) {
    const auto add = [&](const char* name, Traits traits, const char* signature, const Formula& formula,
                         const Gradient& gradient = nullptr) {
      operators.push_back(
          Operator{fmt::format("{}_pool{}d", name, dimensions), signature, formula, Yields::promoted}
              .with_gradient("input", gradient)
              .with(traits));
    };
    const Formula by_average = [dimensions](const Arguments& a) { return average(a, dimensions); };
    const Formula by_maximum = [dimensions](const Arguments& a) { return largest(a, dimensions); };
    const Gradient to_maximum = [dimensions](const Arguments& a, const std::string&) {
      return gradient_of_largest(a, dimensions);
    };
    add("avg", kAverage,
        "Tensor input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, "
        "divisor_override=None",
        by_average);
    add("adaptive_avg", kAverage, "Tensor input, output_size", by_average);
    add("max", kMaximum,
        "Tensor input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, "
        "return_indices=False",
        by_maximum, to_maximum);
    add("adaptive_max", kMaximum, "Tensor input, output_size, return_indices=False", by_maximum, to_maximum);
  }
  return operators;
}

}  // namespace opcheck
