#include "base/errors.hpp"
#include "ops/families.hpp"
#include "ops/shapes.hpp"

namespace opcheck {
namespace {

/// A `dtype` converts the terms, not the total.
Expr terms(const Arguments& a) {
  const TypedExpr x = a.expr("input");
  return is_float(x.dtype()) && !is_float(a.dtype) && a.dtype != DType::boolean ? trunc(x) : Expr(x);
}

using Reduce = std::function<Expr(const Expr&, const Axes&, const Arguments&)>;

Formula reduction(const Reduce& reduce, bool is_exact = false) {
  return [=](const Arguments& a) {
    const Axes axes = reduced_axes(a, a.expr("input").rank());
    Output output(reduce(is_exact ? a.expr("input") : terms(a), axes, a),
                  reduced_shape(a, a.expr("input").shape(), axes));
    output.exact = is_exact;
    return output;
  };
}

Expr total(const Expr& x, const Axes& axes, const Arguments&) { return sum(x, axes); }
Expr mean_over(const Expr& x, const Axes& axes, const Arguments&) { return mean(x, axes); }
Expr max_over(const Expr& x, const Axes& axes, const Arguments&) { return max(x, axes); }
Expr min_over(const Expr& x, const Axes& axes, const Arguments&) { return -max(-x, axes); }
Expr all(const Expr& x, const Axes& axes, const Arguments&) { return equal(sum(equal(x, 0), axes), 0); }
Expr any(const Expr& x, const Axes& axes, const Arguments& a) { return equal(all(equal(x, 0), axes, a), 0); }

Expr total_of_numbers(const Expr& x, const Axes& axes, const Arguments&) {
  return sum(where(equal(x, x), x, 0), axes);
}

Expr count_of_nonzero(const Expr& x, const Axes& axes, const Arguments&) {
  return sum(equal(equal(x, 0), 0), axes);
}

Outputs both_extremes(const Arguments& a) {
  return {reduction(min_over, true)(a)[0], reduction(max_over, true)(a)[0]};
}

/// Multiplies the halves of the axis until one element is left.
Expr product_along(Expr x, Index axis, bool shares_steps) {
  while (x.shape()[axis] != 1) {
    const Index extent = x.shape()[axis];
    Shape line(x.rank() - axis, 1);
    line[0] = std::max<Index>(divide_up(extent, 2), 1);
    const auto half = [&](Index first) {
      Shape table(line[0]);
      for (Index i = 0; i < line[0]; ++i) table[i] = first + i < extent ? first + i : -1;
      return where(less(positions(line), static_cast<double>(extent - first)), take(x, axis, table), 1);
    };
    x = half(0) * half(line[0]);
    if (shares_steps) x = shared(x);
  }
  return x;
}

Expr product(const Expr& terms, const Axes& axes, const Arguments& a) {
  // Each element of a gradient needs all the other factors, so every tile would multiply them again.
  constexpr Index kFewFactors = 4096;
  const bool shares_steps = a.has("grad_output") && element_count(terms.shape()) > kFewFactors;
  Expr x = terms;
  for (const Index axis : axes) x = product_along(x, axis, shares_steps);
  return x;
}

/// PyTorch divides the stored result by each factor.
Output product_gradient(const Arguments& a, const std::string& argument) {
  const Expr result = differentiated(reduction(product), a, argument).value;
  return with_storage_error(result, 2 * result, a.dtype);
}

Expr logsumexp(const Expr& x, const Axes& axes, const Arguments& a) {
  const Expr peak = exact(max(x, axes));
  const Expr shift = where(equal(abs(peak), kInfinity), 0, peak);
  // PyTorch composes it of kernels that each store their result.
  const auto kept = [&](const Expr& step) { return stored_at_any_scale(step, a.dtype); };
  return kept(log(kept(sum(kept(exp(kept(x - shift))), axes)))) + shift;
}

Output logsumexp_gradient(const Arguments& a, const std::string&) {
  const Expr x = a.expr("input");
  const Expr y = stored(logsumexp(x, reduced_axes(a, x.rank()), a), a.dtype);
  return reshape(a.expr("grad_output"), y.shape()) * stored(exp(stored(x - y, a.dtype)), a.dtype);
}

/// var(x, True) gives "unbiased" in the place of the axes.
Arguments with_correction(const Arguments& a) {
  if (std::holds_alternative<bool>(a.attribute("dim")))
    return with_correction(a.with({{"unbiased", a.attribute("dim")}, {"dim", {}}}));
  return a.has("correction") ? a : a.with({{"correction", a.flag("unbiased") ? 1.0 : 0.0}});
}

double degrees_of_freedom(const Expr& x, const Axes& axes, const Arguments& a) {
  return std::max(static_cast<double>(sum(x, axes).node()->terms) - a.real("correction"), 0.0);
}

Operator dispersion(std::string name, bool root) {
  const Reduce reduce = [root](const Expr& x, const Axes& axes, const Arguments& a) {
    const Expr variance = Moments(x, axes, degrees_of_freedom(x, axes, a)).variance;
    return root ? sqrt(variance) : variance;
  };
  const auto gradient = [=](const Arguments& given, const std::string&) {
    const Arguments a = with_correction(given);
    const Expr x = a.expr("input");
    const Axes axes = reduced_axes(a, x.rank());
    const Expr y = stored(reduce(x, axes, a), a.dtype);
    const Expr g = reshape(a.expr("grad_output"), y.shape());
    const Expr slope = (root ? where(equal(y, 0), 0, g / y) : 2 * g) / degrees_of_freedom(x, axes, a);
    const Expr result = slope * (x - stored(mean(x, axes), a.dtype));
    return with_storage_error(result, 3 * result, a.dtype);
  };
  return Operator{std::move(name), "Tensor input, dim=None, unbiased=True, keepdim=False, correction=None",
                  [reduce](const Arguments& a) { return reduction(reduce)(with_correction(a)); }}
      .with_gradient("input", gradient);
}

/// The spread, and the mean that it is about.
Operator with_mean(const Operator& of_spread) {
  const auto formula = [first = of_spread.formula](const Arguments& a) {
    Output mean = reduction(mean_over)(with_correction(a))[0];
    mean.also = mean.value + exact(mean.value * 0);  // Welford's update turns an infinite mean into NaN
    return Outputs{first(a)[0], mean};
  };
  return {of_spread.name + "_mean", of_spread.signature, formula};
}

Expr vector_norm(const Expr& x, const Axes& axes, const Arguments& a) {
  if (a.text("p") == "nuc") decline("the nuclear norm is not supported");
  const double p = !a.has("p") || a.text("p") == "fro" ? 2 : a.real("p");
  if (p == kInfinity) return max(abs(x), axes);
  if (p == -kInfinity) return -max(-abs(x), axes);
  if (p == 0) return sum(equal(equal(x, 0), 0), axes);
  if (p == 1) return sum(abs(x), axes);
  const Expr powers = p == 2 ? sum(x * x, axes) : sum(pow(abs(x), p), axes);
  // The root is kept away from 0, where the gradient is 0 by convention.
  const Expr is_zero = equal(powers, 0);
  return where(is_zero, p > 0 ? 0 : kInfinity,
               p == 2 ? sqrt(powers + is_zero) : pow(powers + is_zero, 1 / Expr(p)));
}

Expr unit_vectors(const Arguments& a) {
  const Expr x = a.expr("input");
  return x / maximum(stored(vector_norm(x, reduced_axes(a, x.rank()), a), a.dtype), a.real("eps"));
}

Expr running_sum(const Arguments& a) { return cumsum(terms(a), a.integer("dim")); }

Output running_sum_gradient(const Arguments& a, const std::string&) {
  const TypedExpr g = a.expr("grad_output");
  if (g.rank() == 0) return Expr(g);
  const Index axis = a.integer("dim");
  const Index length = g.extent(axis);
  return take(cumsum(g.sliced(axis, length - 1, length, -1), axis), axis,
              outer_sum({length - 1}, merged_offsets({{length, -1}})));
}

/// x, moved `distance` places towards the end of the axis, with `fill` in the places that this leaves.
Expr delayed(const Expr& x, int axis, Index distance, double fill) {
  const Index length = x.shape()[axis];
  Shape line(x.rank() - axis, 1);
  line[0] = length;
  const Expr moved = take(x, axis, outer_sum({-distance}, merged_offsets({{length, 1}})));
  return where(less(positions(line), static_cast<double>(distance)), fill, moved);
}

/// Each pass doubles the number of factors that an element holds.
Expr running_product_along(Expr x, int axis) {
  for (Index span = 1; x.rank() > 0 && span < x.shape()[axis]; span *= 2) {
    if (span > 1) x = shared(x);
    x = x * delayed(x, axis, span, 1);
  }
  return x;
}

Expr running_product(const Arguments& a) {
  return running_product_along(terms(a), normalize_axis(a.integer("dim"), a.expr("input").rank()));
}

/// The product of the earlier factors, times r[i] = g[i] + x[i + 1]·r[i + 1], which needs no division by a
/// factor. PyTorch adds up the stored terms g·y and divides by x, so its errors follow the sum of their
/// magnitudes.
Output running_product_gradient(const Arguments& a, const std::string&) {
  const TypedExpr x = a.expr("input");
  if (x.rank() == 0) return a.expr("grad_output");
  const int axis = normalize_axis(a.integer("dim"), x.rank());
  const Index length = x.extent(axis);
  const auto reversed = [&](const TypedExpr& each) { return each.sliced(axis, length - 1, length, -1); };
  const auto gradient = [&](Expr factors, Expr sums, const Expr& earlier) {
    for (Index span = 1; span < length; span *= 2) {
      sums = shared(sums + factors * delayed(sums, axis, span, 0));
      factors = shared(factors * delayed(factors, axis, span, 1));
    }
    return earlier * reversed({sums, a.dtype});
  };
  const Expr factors = delayed(reversed(x), axis, 1, 1);
  const Expr g = reversed(a.expr("grad_output"));
  const Expr earlier = running_product_along(delayed(x, axis, 1, 1), axis);
  const Expr size = gradient(abs(factors), abs(g), abs(earlier));
  return with_storage_error(with_library_error(gradient(factors, g, earlier), size), 3 * size, a.dtype);
}

}  // namespace

std::vector<Operator> reduction_operators() {
  const char* with_dtype = "Tensor input, dim=None, keepdim=False, dtype=None";
  const char* plain = "Tensor input, dim=None, keepdim=False";
  return {
      Operator{"sum", with_dtype, reduction(total), Yields::accumulated, WideOperands::autocast}
          .with_gradient("input")
          .with(Trait::total | Trait::sums),
      Operator{"mean", with_dtype, reduction(mean_over), Yields::floating, WideOperands::autocast}
          .with_gradient("input")
          .with(Trait::sums | Trait::no_growth),
      Operator{"prod", with_dtype, reduction(product), Yields::accumulated, WideOperands::autocast}
          .with_gradient("input", product_gradient),
      Operator{"cumsum", "Tensor input, dim=-1, dtype=None", running_sum, Yields::accumulated,
               WideOperands::autocast}
          .with_gradient("input", running_sum_gradient)
          .with(Trait::sums),
      Operator{"cumprod", "Tensor input, dim=-1, dtype=None", running_product, Yields::accumulated,
               WideOperands::autocast}
          .with_gradient("input", running_product_gradient),
      Operator{"amax", plain, reduction(max_over, true), Yields::promoted}.with_gradient("input").with(
          Trait::selects | Trait::piecewise),
      Operator{"amin", plain, reduction(min_over, true), Yields::promoted}.with_gradient("input").with(
          Trait::selects | Trait::piecewise),
      Operator{"aminmax", plain, both_extremes, Yields::promoted}.with(Trait::selects | Trait::piecewise),
      Operator{"nansum", with_dtype, reduction(total_of_numbers), Yields::accumulated, WideOperands::autocast}
          .with_gradient("input")
          .with(Trait::sums),
      {"count_nonzero", "Tensor input, dim=None", reduction(count_of_nonzero, true), Yields::index},
      {"all", plain, reduction(all, true), Yields::boolean},
      {"any", plain, reduction(any, true), Yields::boolean},
      Operator{"logsumexp", plain, reduction(logsumexp)}
          .with_gradient("input", logsumexp_gradient)
          .with(Trait::softmax),
      dispersion("var", false),
      dispersion("std", true),
      with_mean(dispersion("var", false)),
      with_mean(dispersion("std", true)),
      Operator{"norm", "Tensor input, p=2, dim=None, keepdim=False, dtype=None", reduction(vector_norm)}
          .with_gradient("input"),
      Operator{"normalize", "Tensor input, p=2, dim=1, eps=1e-12", unit_vectors}.with_gradient("input"),
  };
}

}  // namespace opcheck
