#include "ops/work.hpp"

#include <algorithm>
#include <unordered_set>

namespace opcheck {
namespace {

/// Whether a step's first input alone gives its value, and the others only shape its budget.
bool only_changes_budget(const Node& node) {
  return node.kind == Node::Kind::budgeted || node.kind == Node::Kind::capped ||
         node.kind == Node::Kind::stored || node.kind == Node::Kind::library_allowance ||
         node.kind == Node::Kind::sum_allowance;
}

struct WorkCounter {
  void visit(const Node& root) {
    for (open.push_back(&root); !open.empty();) {
      const Node* node = open.back();
      open.pop_back();
      count(*node);
    }
  }

  void count(const Node& node) {
    if (!seen.insert(&node).second) return;
    const auto size = static_cast<double>(element_count(node.shape));
    if (node.kind == Node::Kind::contract) {
      multiply_adds += size * static_cast<double>(node.terms);
      if (last_product_only) return;
    }
    if (node.kind == Node::Kind::reduce) reduced = std::max(reduced, size * static_cast<double>(node.terms));
    for (const auto& input : node.inputs) {
      open.push_back(input.get());
      if (only_changes_budget(node)) break;
    }
  }

  bool last_product_only;  ///< A gradient's formula recomputes the forward call, whose work is not its own
  std::unordered_set<const Node*> seen = {};
  std::vector<const Node*> open = {};
  double multiply_adds = 0;
  double reduced = 0;  ///< The elements that the largest reduction reads
};

}  // namespace

double work_of(const Operator& op, const Outputs& outputs) {
  WorkCounter counter{!op.forward.empty()};
  double elements = 0;
  for (const Output& output : outputs) {
    counter.visit(*output.value.node());
    elements += static_cast<double>(element_count(output.shape));
  }
  return std::max({counter.multiply_adds, counter.reduced, elements, 1.0});
}

}  // namespace opcheck
