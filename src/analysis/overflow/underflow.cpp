// Tensors that are mostly zero because their values are too small for their dtype.

#include <algorithm>
#include <cmath>

#include "analysis/overflow/blame.hpp"
#include "analysis/overflow/roles.hpp"

namespace opcheck::overflow {
namespace {

constexpr double kMost = 0.5;

double least_above_zero(DType dtype) { return ulp(dtype, 0); }

/// A lower bound: an element that is not zero adds at least the square of the least number to the norm's.
double zero_share(const Value& value) {
  const Summary& summary = value.summary;
  const auto size = static_cast<double>(value.size());
  if (summary.zeros) return static_cast<double>(*summary.zeros) / size;
  if (value.magnitude() == 0) return 1;
  if (!(summary.norm >= value.magnitude())) return 0;
  return std::max(0.0, 1 - std::pow(*summary.norm / least_above_zero(summary.dtype), 2) / size);
}

/// Zeros from a mask or a ReLU lie beside ordinary values, and those from underflow beside tiny ones.
bool is_suspect(const Value& output) {
  return !output.is_bad() && zero_share(output) > kMost &&
         output.summary.smallest.value_or(output.magnitude()) <
             4 * format_of(output.summary.dtype).min_normal;
}

std::optional<Underflow> by_reference(const CallNode& node, const Recomputed& call) {
  // The far tail of a softmax underflows harmlessly, so what is lost must be this share of the total.
  constexpr double kLeastLostShare = 0.01;
  for (std::size_t i = 0; i < call.exact.size(); ++i) {
    const DType dtype = call.recorded[i].dtype();
    double wanted = 0, lost = 0, mass = 0, lost_mass = 0, largest = 0;
    call.for_each(i, [&](double got, double exact) {
      const double size = std::abs(exact);
      if (size == 0 || !std::isfinite(size)) return;
      const bool is_lost = got == 0 && size < format_of(dtype).min_normal;
      wanted += 1;
      mass += size;
      lost += is_lost;
      lost_mass += is_lost ? size : 0;
      largest = std::max(largest, size);
    });
    if (lost > kMost * wanted && lost_mass >= kLeastLostShare * mass) {
      const bool is_alone = node.outputs.size() == 1;
      return Underflow{node.place(),
                       is_alone ? node.outputs[0].tensor->name : "output." + std::to_string(i),
                       std::string(name(dtype)),
                       node.call->backward,
                       lost / wanted,
                       true,
                       largest};
    }
  }
  return std::nullopt;
}

/// The size of a product's gradient, for an entry that lists only the incoming one. Infinite for other calls.
double scaled_gradient(const CallNode& node) {
  if (node.forward == nullptr || node.inputs.empty()) return HUGE_VAL;
  const double incoming = node.inputs[0].magnitude();
  if (const std::optional<double> number = second_number(*node.forward); number && *number != 0)
    return node.has(Trait::multiply) ? incoming * std::abs(*number)
           : node.has(Trait::divide) ? incoming / std::abs(*number)
                                     : HUGE_VAL;
  if (node.forward->inputs.size() < 2 || !(is_product(node) || node.has(Trait::multiply))) return HUGE_VAL;
  return incoming * std::min(node.forward->inputs[0].magnitude(), node.forward->inputs[1].magnitude());
}

/// Terms cancel in these gradients, and what is left may lie below the rounding of their inputs.
bool is_noise(const CallNode& node, const Underflow& found) {
  return node.has(Trait::softmax | Trait::normalises) && found.largest &&
         std::ranges::all_of(node.inputs, [&](const Value& input) {
           return input.magnitude() == 0 || *found.largest < ulp(input.summary.dtype, input.magnitude());
         });
}

std::optional<Underflow> by_statistics(const CallNode& node, const Value& output) {
  const double min_normal = format_of(output.summary.dtype).min_normal;
  if (output.magnitude() >= min_normal || output.tensor->name.starts_with("gradient.bias"))
    return std::nullopt;
  double least_input = HUGE_VAL;
  for (const CallNode* holder : {&node, static_cast<const CallNode*>(node.forward)}) {
    if (holder == nullptr) continue;
    for (const Value& input : holder->inputs) {
      // A bias of zero explains nothing, and any other such operand explains it all.
      if (input.magnitude() == 0 && (input.summary.shape.size() != 1 || !mixes(node))) return std::nullopt;
      if (is_suspect(input) && input.magnitude() > 0) return std::nullopt;
      if (input.magnitude() > 0) least_input = std::min(least_input, input.magnitude());
    }
  }
  Underflow found{node.place(),        output.tensor->name, std::string(name(output.summary.dtype)),
                  node.call->backward, zero_share(output),  false,
                  std::nullopt};
  if (output.magnitude() > 0) {
    found.largest = output.magnitude();
    return found;
  }
  if (const std::optional<Bounds> bounds = bounds_of(node)) {
    if (bounds->likely == 0 || bounds->likely >= min_normal) return std::nullopt;
    found.proven = bounds->least > 0;
    found.largest = bounds->likely;
    return found;
  }
  const bool is_tiny =
      least_input < min_normal || scaled_gradient(node) < least_above_zero(output.summary.dtype);
  return node.call->backward && is_tiny ? std::optional(found) : std::nullopt;
}

std::optional<Underflow> underflow_of(const CallNode& node, const Procedure& procedure) {
  // Sums and copies are exact among the smallest numbers, and a module repeats its calls' results.
  if (node.has(Trait::selects) || node.is_collective() || node.bad_input() != nullptr ||
      node.has(Trait::add | Trait::subtract | Trait::total | Trait::random | Trait::fills |
               Trait::uninitialised | Trait::sparse) ||
      (node.holds_calls && (!node.call->backward || node.call->op == nullptr)) ||
      std::ranges::none_of(node.outputs, is_suspect))
    return std::nullopt;
  if (const std::optional<Recomputed> call = recompute(*node.call, procedure))
    return by_reference(node, *call);
  for (const Value& output : node.outputs) {
    if (auto found = is_suspect(output) ? by_statistics(node, output) : std::nullopt) return found;
  }
  return std::nullopt;
}

/// The largest power of two that leaves the largest fp16 gradient a factor of 4 below the end of the range.
std::optional<double> loss_scale(const Network& network) {
  constexpr double kHighest = 0x1p24;
  double largest = 0;
  for (const CallNode& node : network.nodes) {
    if (!node.call->backward) continue;
    for (const Value& output : node.outputs) {
      if (output.summary.dtype == DType::fp16) largest = std::max(largest, output.magnitude());
    }
    // The gradient of the loss itself is 1, and no call makes it.
    if (!node.inputs.empty() && node.inputs[0].summary.dtype == DType::fp16 &&
        node.inputs[0].summary.shape.empty())
      largest = std::max(largest, node.inputs[0].magnitude());
  }
  const double scale =
      std::min(kHighest, std::exp2(std::floor(std::log2(format_of(DType::fp16).max / 4 / largest))));
  return scale > 1 ? std::optional(scale) : std::nullopt;
}

}  // namespace

void find_underflows(const Network& network, const Procedure& procedure, Findings& findings) {
  std::vector<std::optional<Underflow>> found(network.order.size());
  procedure.context.pool.for_each(std::ssize(found),
                                  [&](Index i) { found[i] = underflow_of(*network.order[i], procedure); });
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] && !is_noise(*network.order[i], *found[i])) findings.underflows.push_back(*found[i]);
  }
  if (std::ranges::any_of(findings.underflows,
                          [](auto& u) { return u.gradient && u.dtype == name(DType::fp16); }))
    findings.loss_scale = loss_scale(network);
}

}  // namespace opcheck::overflow
