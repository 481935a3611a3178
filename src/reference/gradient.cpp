// Reverse-mode differentiation of formulas.

#include "reference/gradient.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <unordered_map>

#include "tensor/remote.hpp"

namespace opcheck {
namespace {

using Kind = Node::Kind;

/// A gradient, and how many times it may have been stored since the budget last allowed for that.
struct Adjoint {
  Expr value;
  int stores = 0;
};

/// `y` is the function's result, as it was saved.
Expr through(Unary function, const Expr& g, const Expr& x, const Expr& y) {
  const auto gaussian = [&] { return g * literal(2 * rsqrt(pi())) * exp(-(x * x)); };
  switch (function) {
    case Unary::negate: return -g;
    case Unary::abs: return g * sign(x);
    case Unary::floor:
    case Unary::trunc: break;
    case Unary::sqrt: return g / (2 * y);
    case Unary::rsqrt: return -0.5 * g * (y * y * y);
    case Unary::exp: return g * y;
    case Unary::expm1: return g * (y + 1);
    case Unary::log: return g / x;
    case Unary::log1p: return g / (1 + x);
    case Unary::tanh: return g * (1 - y * y);
    case Unary::sigmoid: return g * (y * (1 - y));
    case Unary::erf: return gaussian();
    case Unary::erfc: return -gaussian();
    case Unary::sin: return g * cos(x);
    case Unary::cos: return -g * sin(x);
    case Unary::atan: return g / (1 + x * x);
  }
  return broadcast(0, g.shape());
}

class Differentiator {
 public:
  /// If `computed` is set, that step is the operand, and `operand` gives only its shape.
  Differentiator(Tensor operand, const Node* computed, DType dtype)
      : operand_(std::move(operand)), computed_(computed), dtype_(dtype) {}

  Expr run(const std::vector<Seed>& seeds) {
    for (const Seed& seed : seeds) {
      depends(seed.result);
      send(seed.result, {seed.gradient});
    }
    const Node* root = seeds.empty() ? nullptr : seeds[0].result.node().get();
    std::optional<Adjoint> total;
    for (auto x = order_.rbegin(); x != order_.rend(); ++x) {
      const auto found = adjoints_.find(x->node().get());
      if (found == adjoints_.end()) continue;
      const Adjoint g = found->second;
      if (x->node().get() == computed_) return settled({g.value, g.stores - 1});
      if (!x->node()->tensor) {
        pull_back(*x, g, x->node().get() == root);
        continue;
      }
      Expr placed = in_operands_order(*x->node(), settled({g.value, g.stores - (total ? 0 : 1)}));
      total = total ? Adjoint{reshape(total->value, operand_.shape()) + reshape(placed, operand_.shape())}
                    : Adjoint{placed};
    }
    return total ? total->value : broadcast(0, operand_.shape());
  }

 private:
  /// Whether x varies with the operand. Lists those that do, each after its inputs.
  bool depends(const Expr& x) {
    const Node& node = *x.node();
    if (const auto known = depends_.find(&node); known != depends_.end()) return known->second;
    bool varies = false;
    if (&node == computed_ || node.step) {
      varies = &node == computed_;  // Earlier steps of a graph are other operands
    } else if (node.kind == Kind::operand && computed_ == nullptr) {
      varies = offset_within(operand_, *node.tensor).has_value();
    } else if (node.kind != Kind::exact) {
      for (const auto& input : node.inputs) varies = depends(Expr(input)) || varies;
    }
    if (varies) order_.push_back(x);
    return depends_[&node] = varies;
  }

  [[nodiscard]] Expr settled(const Adjoint& g) const {
    return g.stores <= 0 ? g.value : with_storage_error(g.value, g.value * g.stores, dtype_);
  }

  void send(const Expr& to, const Adjoint& g) {
    if (!depends_[to.node().get()]) return;
    const auto [place, added] = adjoints_.emplace(to.node().get(), g);
    if (!added) place->second = {settled(place->second) + settled(g), 1};
  }

  /// The roundings of many stored terms are independent, unless the terms are equal and add up.
  [[nodiscard]] Adjoint summed(const Adjoint& g, const Shape& shape) const {
    constexpr double kSigmas = 3;
    const Expr total = sum_to(g.value, shape);
    if (g.stores == 0 || total.node() == g.value.node())
      return {reshape(total, shape), g.stores + (total.node() != g.value.node() ? 1 : 0)};
    const Expr size = abs(g.value) + format_of(dtype_).min_normal;
    const Expr spread = abs(total) + kSigmas * sqrt(sum_to(size * size, shape));
    return {reshape(with_storage_error(total, spread * g.stores, dtype_), shape), 1};
  }

  void pull_back(const Expr& y, const Adjoint& g, bool is_result) {
    const Node& node = *y.node();
    const Expr x(node.inputs[0]);
    const Expr saved = is_result ? stored_at_any_scale(y, dtype_) : y;
    switch (node.kind) {
      case Kind::broadcast: return send(x, summed(g, x.shape()));
      case Kind::unary:
        return send(
            x, {through(node.unary, g.value, x, saved), g.stores + (node.unary <= Unary::trunc ? 0 : 3)});
      case Kind::binary: return pull_back_binary(node.binary, g, x, Expr(node.inputs[1]), saved);
      case Kind::select:
        send(Expr(node.inputs[1]), {where(x, g.value, 0), g.stores});
        return send(Expr(node.inputs[2]), {where(x, 0, g.value), g.stores});
      case Kind::reduce: {
        if (node.reduction == Reduction::sum) return send(x, {broadcast(g.value, x.shape()), g.stores});
        const Expr is_peak = equal(x, y);  // Ties share the gradient
        return send(x,
                    {is_peak * (g.value / sum(is_peak, {node.axes.begin(), node.axes.end()})), g.stores + 1});
      }
      case Kind::reshape: return send(x, {reshape(g.value, x.shape()), g.stores});
      case Kind::permute: {
        std::vector<int> back(node.axes.size());
        for (int axis = 0; axis < y.rank(); ++axis) back[node.axes[axis]] = axis;
        return send(x, {permute(g.value, back), g.stores});
      }
      case Kind::combine:
        return send(x, {combine(settled(g), node.axes[0], inverse(*node.segments, x.shape()[node.axes[0]]))});
      case Kind::scan:
      case Kind::contract: throw std::logic_error("this operator needs a gradient of its own");
      default: return send(x, g);
    }
  }

  void pull_back_binary(Binary function, const Adjoint& g, const Expr& a, const Expr& b, const Expr& y) {
    const auto both = [&](const Expr& to_a, int a_stores, const Expr& to_b, int b_stores) {
      send(a, {to_a, g.stores + a_stores});
      send(b, {to_b, g.stores + b_stores});
    };
    switch (function) {
      case Binary::add: return both(g.value, 0, g.value, 0);
      case Binary::subtract: return both(g.value, 0, -g.value, 0);
      case Binary::multiply:
      case Binary::gate: return both(g.value * b, 1, g.value * a, 1);
      case Binary::divide: return both(g.value / b, 1, -g.value * (a / b / b), 3);
      case Binary::power:
        return both(where(equal(b, 0), 0, g.value * b * pow(a, stored(b - 1, dtype_))), 3,
                    g.value * gate(log(a), y), 3);
      case Binary::maximum: {
        const Expr share = exact(1 - less(a, b) - 0.5 * equal(a, b));
        return both(gate(g.value, share), 0, gate(g.value, 1 - share), 0);
      }
      case Binary::less:
      case Binary::equal: return;
    }
  }

  /// The gradient of a view that slices each axis of the operand. It needs no table of all its elements.
  [[nodiscard]] std::optional<Expr> placed_by_axis(const Tensor& view, Expr g) const {
    if (view.rank() != operand_.rank() || view.size() == 0) return std::nullopt;
    const Shape start = unravel(offset_within(operand_, view).value(), operand_.shape());
    const Shape strides = row_major_strides(operand_.shape());
    for (int axis = 0; axis < view.rank(); ++axis) {
      const Index count = view.shape()[axis];
      const Index extent = operand_.shape()[axis];
      const Index stride = count == 1 ? strides[axis] : view.strides()[axis];
      const Index step = stride / strides[axis];
      if (step < 1 || stride % strides[axis] != 0 || start[axis] + (count - 1) * step >= extent)
        return std::nullopt;
      if (count < extent)
        g = scatter_add(g, axis, outer_sum({start[axis]}, merged_offsets({{count, step}})), extent);
    }
    return g;
  }

  /// Turns the gradient of a view into that of the operand.
  [[nodiscard]] Expr in_operands_order(const Node& view, const Expr& g) const {
    const Tensor& tensor = *view.tensor;
    if (view.offsets.empty() && tensor.size() == operand_.size()) {
      std::vector<int> order(tensor.rank());
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(),
                       [&](int p, int q) { return tensor.strides()[p] > tensor.strides()[q]; });
      if (tensor.is_row_major()) return g;
      if (tensor.permuted(order).is_row_major()) return permute(g, order);
    }
    if (const auto placed = view.offsets.empty() ? placed_by_axis(tensor, g) : std::nullopt) return *placed;
    Shape table{offset_within(operand_, tensor).value()};
    for (int axis = 0; axis < g.rank(); ++axis) {
      const Shape steps = view.offsets.empty() ? merged_offsets({{view.shape[axis], tensor.strides()[axis]}})
                                               : view.offsets[axis];
      table = outer_sum(table, steps);
    }
    return scatter_add(reshape(g, {element_count(g.shape())}), 0, table, operand_.size());
  }

  Tensor operand_;
  const Node* computed_;
  DType dtype_;
  std::vector<Expr> order_;
  std::unordered_map<const Node*, bool> depends_;
  std::unordered_map<const Node*, Adjoint> adjoints_;
};

}  // namespace

Expr differentiate(const std::vector<Seed>& seeds, const Tensor& operand, DType dtype) {
  return Differentiator(operand, nullptr, dtype).run(seeds);
}

Expr differentiate_computed(const std::vector<Seed>& seeds, const Expr& operand, DType dtype) {
  return Differentiator(Tensor::scalar(dtype, 0).expanded(operand.shape()), operand.node().get(), dtype)
      .run(seeds);
}

}  // namespace opcheck
