// Interval arithmetic on a call's statistics.

#include <algorithm>
#include <cmath>

#include "analysis/overflow/blame.hpp"
#include "analysis/overflow/roles.hpp"

namespace opcheck::overflow {
namespace {

/// Both ends are elements of the tensor.
struct Interval {
  double low;
  double high;

  [[nodiscard]] double largest() const { return std::max(-low, high); }
  [[nodiscard]] double smallest() const { return std::max({low, -high, 0.0}); }
};

std::optional<Interval> interval_of(const Value* value) {
  if (value == nullptr || !value->summary.min || !value->summary.max) return std::nullopt;
  return Interval{*value->summary.min, *value->summary.max};
}

Bounds exactly(double size) { return {size, size, size}; }

double norm_bound(const Value& value) {
  constexpr double kRounding = 1.01;
  const double crude = value.magnitude() * std::sqrt(static_cast<double>(value.size()));
  return value.summary.norm > 0 ? std::min(crude, *value.summary.norm * kRounding) : crude;
}

std::optional<Bounds> product_bounds(const CallNode& node) {
  const bool bias_leads = node.has(Trait::addend_first);
  const Value* a = bias_leads ? node.input({"mat1", "batch1", "mat", "input.1"}) : first_operand(node);
  const Value* b = bias_leads
                       ? node.input({"mat2", "batch2", "vec", "input.2"})
                       : node.input({"mat2", "weight", "parameters.weight", "input.weight", "vec", "tensor"});
  if (b == nullptr && !bias_leads) b = second_operand(node);
  // Beside the factors and a bias, a further operand would be a scale.
  if (a == nullptr || b == nullptr || a->summary.shape.empty() || node.inputs.size() > 3) return std::nullopt;
  double bias = 0;
  for (const Value& input : node.inputs) bias += &input != a && &input != b ? input.magnitude() : 0;
  // ATB's linear may transpose its first operand.
  const Index terms =
      node.has(Trait::convolution) || a->tensor->name == "intensor0" ? b->size() : a->summary.shape.back();
  const double alpha = std::abs(node.scalar({"alpha", "input.alpha"}).value_or(1));
  const double beta = std::abs(node.scalar({"beta", "input.beta"}).value_or(1));
  const double term = a->magnitude() * b->magnitude();
  const double sum = std::min(term * static_cast<double>(terms), norm_bound(*a) * norm_bound(*b));
  return Bounds{0, alpha * std::min(term, sum), alpha * sum + beta * bias};
}

std::optional<Bounds> binary_bounds(const CallNode& node, const Interval& a) {
  std::optional<Interval> b = interval_of(second_operand(node));
  if (const auto number = second_number(node); number && !b) b = Interval{*number, *number};
  if (!b) return std::nullopt;
  if (node.has(Trait::multiply)) {
    const double most = a.largest() * b->largest();
    return Bounds{std::max(a.largest() * b->smallest(), a.smallest() * b->largest()), most, most};
  }
  if (node.has(Trait::divide)) {
    const double least = a.largest() / b->largest();
    return Bounds{least, b->smallest() > 0 ? a.largest() / b->smallest() : least,
                  a.largest() / b->smallest()};
  }
  if (node.has(Trait::power)) {
    if (b->low != b->high) return std::nullopt;
    if (b->low < 0 && a.smallest() == 0) return std::nullopt;
    return exactly(std::pow(b->low < 0 ? a.smallest() : a.largest(), b->low));
  }
  const double factor =
      node.scalar({"alpha", "input.alpha"}).value_or(1) * (node.has(Trait::subtract) ? -1 : 1);
  b = Interval{std::min(factor * b->low, factor * b->high), std::max(factor * b->low, factor * b->high)};
  const double most = Interval{a.low + b->low, a.high + b->high}.largest();
  return Bounds{std::max({a.high + b->low, a.low + b->high, -(a.low + b->high), -(a.high + b->low), 0.0}),
                most, most};
}

}  // namespace

std::optional<Bounds> bounds_of(const CallNode& node) {
  if (node.forward != nullptr || node.has(Trait::gradient | Trait::reversed | Trait::guessed) ||
      node.inputs.empty() || node.bad_input() != nullptr)
    return std::nullopt;
  const double largest = node.largest_input();
  if (is_product(node)) return product_bounds(node);
  if (node.has(Trait::cast)) return node.inputs.size() == 1 ? exactly(largest) : Bounds{0, largest, largest};
  if (node.has(Trait::at_most_one)) return Bounds{0, 0, 1};
  if (node.has(Trait::no_growth)) return Bounds{0, 0, largest + 1};
  if (node.has(Trait::selects) && !node.call->backward && node.call->scalars.empty() &&
      !node.call->attributes.contains("value"))
    return Bounds{0, 0, largest};
  const Value* x = first_operand(node);
  const std::optional<Interval> a = interval_of(x);
  if (!a) return std::nullopt;
  const auto count = static_cast<double>(x->size());
  if (node.has(Trait::exponential)) return exactly(std::exp(a->high));
  if (node.has(Trait::square_root)) return exactly(std::sqrt(a->largest()));
  if (node.has(Trait::add | Trait::subtract | Trait::multiply | Trait::divide | Trait::power))
    return binary_bounds(node, *a);
  if (node.has(Trait::reciprocal) && a->smallest() > 0) return exactly(1 / a->smallest());
  if (node.has(Trait::total) && !node.outputs.empty()) {
    const double terms = count / static_cast<double>(node.outputs[0].size());
    const double typical = std::abs(x->summary.mean.value_or(0)) * terms;
    return Bounds{typical, typical, a->largest() * terms};
  }
  // A normalized element is at most the root of the row's length.
  if (node.has(Trait::unit_variance) && a->largest() > 0) {
    double weights = 1;
    for (const Value& input : node.inputs) weights += &input != x ? input.magnitude() : 0;
    return Bounds{0, 0, std::sqrt(count) * weights};
  }
  return std::nullopt;
}

}  // namespace opcheck::overflow
