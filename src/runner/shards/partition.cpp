#include "runner/shards/partition.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "judge/judge.hpp"
#include "reference/walk.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck {
namespace {

// In units of one elementwise step on one element.
constexpr double kPerCall = 1e5;
constexpr double kPerInputElement = 4;
constexpr double kPerOutputElement = 4;
constexpr double kPerFunctionValue = 3;
constexpr double kPerProductTerm = 0.05;

double cost_of_step(const Node& node) {
  const auto terms = static_cast<double>(node.terms);
  double each = 1;
  switch (node.kind) {
    case Node::Kind::constant:
    case Node::Kind::broadcast:
    case Node::Kind::reshape: each = 0; break;
    case Node::Kind::unary: each = kPerFunctionValue; break;
    case Node::Kind::contract: each += kPerProductTerm * terms; break;
    case Node::Kind::reduce: each += terms; break;
    default: break;
  }
  return each * static_cast<double>(element_count(node.shape));
}

double cost_of_graph(const Expr& formula, std::unordered_set<const Node*>& seen) {
  double cost = 0;
  walk(
      formula, [&](const Node& node) { return seen.insert(&node).second; },
      [&](const Expr& step) { cost += cost_of_step(*step.node()); });
  return cost;
}

/// The call's arguments, with one zero standing for all the elements of each tensor.
Arguments outline_of(const Call& call) {
  Arguments arguments;
  arguments.signature = &call.op->signature;
  arguments.attributes = call.attributes;
  const auto add = [&](const std::string& name, DType dtype, const Shape& shape) {
    arguments.tensors.emplace(name, Tensor::zeros(dtype, {}).expanded(shape));
  };
  for (const auto& [name, source] : call.inputs) {
    if (source.statistics) {
      add(name, source.statistics->dtype, source.statistics->shape);
    } else {
      const Tensor mapped = source.load();  // Without an index, the shape is in the file's header
      add(name, mapped.dtype(), mapped.shape());
    }
  }
  return arguments;
}

class Estimator {
 public:
  explicit Estimator(const std::vector<const Backend*>& backends) : backends_(backends) {}

  /// A call that cannot be read costs no more than its message.
  double cost(const Call& call) {
    double cost = kPerCall;
    if (call.obstacle) return cost;
    const auto runs_it = [&](const Backend* backend) {
      return backend == nullptr || backend->offers(*call.op);
    };
    const auto runs = static_cast<double>(backends_.empty() ? 1 : std::ranges::count_if(backends_, runs_it));
    attempt([&] {
      Arguments arguments = outline_of(call);
      std::string kind =
          fmt::format("{} {} {};", call.op->name, call.from_module, to_string(call.attributes));
      for (const auto& [input, tensor] : arguments.tensors) {
        cost += kPerInputElement * static_cast<double>(tensor.size());
        kind += fmt::format("{} {} {};", input, name(tensor.dtype()), to_string(tensor.shape()));
      }
      const auto entry = formulas_.try_emplace(kind, cost);
      const auto known = entry.first;
      const bool added = entry.second;
      if (added) attempt([&] { known->second = cost_of_formula(call, arguments); });
      cost += runs * known->second;
    });
    return cost;
  }

 private:
  static double cost_of_formula(const Call& call, Arguments& arguments) {
    const Operator& op = *call.op;
    arguments.dtype = default_result_dtype(op, arguments);
    // The outline stores one element of each tensor, where the call has them all.
    constexpr Index kMostBelieved = Index{1} << 32;
    Index elements = 0;
    for (const auto& [name, tensor] : arguments.tensors) elements += tensor.size();
    const SizeLimit limit(std::min(elements, kMostBelieved));
    std::unordered_set<const Node*> seen;
    double cost = kPerCall;
    for (const Output& output :
         op.formula(arguments.with(readings_of(op, arguments, call.from_module)[0].guessed))) {
      cost += kPerOutputElement * static_cast<double>(element_count(output.shape)) +
              cost_of_graph(output.value, seen);
    }
    return cost;
  }

  const std::vector<const Backend*>& backends_;
  std::unordered_map<std::string, double> formulas_;  ///< Where zeros do not suit one, the cost of its inputs
};

}  // namespace

std::vector<double> costs_of(const CallSequence& calls, const Repeats& repeats,
                             const std::vector<const Backend*>& backends) {
  Estimator estimator(backends);
  std::vector<double> costs(calls.size);
  calls.for_each([&](std::size_t i, const Call& call) {
    costs[i] = repeats.original(i) != nullptr ? 1 : estimator.cost(call);
  });
  return costs;
}

std::vector<std::size_t> share_of(const std::vector<double>& costs, const ShardChoice& shard) {
  std::vector<std::size_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return costs[i]; });
  using Load = std::pair<double, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int index = 1; index <= shard.count; ++index) loads.emplace(0, index);
  std::vector<std::size_t> places;
  for (const std::size_t place : order) {
    const auto [load, index] = loads.top();
    loads.pop();
    loads.emplace(load + costs[place], index);
    if (index == shard.index) places.push_back(place);
  }
  std::ranges::sort(places);
  return places;
}

}  // namespace opcheck
