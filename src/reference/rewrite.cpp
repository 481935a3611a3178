#include "reference/rewrite.hpp"

#include <algorithm>
#include <unordered_map>

namespace opcheck {

Expr rewritten(const Expr& root, const Rewrite& rewrite) {
  std::unordered_map<const Node*, Expr> done;
  const std::function<Expr(const Expr&)> visit = [&](const Expr& step) {
    const Node& node = *step.node();
    if (const auto known = done.find(&node); known != done.end()) return known->second;
    std::vector<Expr> inputs;
    inputs.reserve(node.inputs.size());
    for (const auto& from : node.inputs) inputs.push_back(visit(Expr(from)));
    return done.emplace(&node, broadcast(rewrite(node, with_inputs(step, inputs)), node.shape)).first->second;
  };
  return visit(root);
}

Expr with_inputs(const Expr& step, const std::vector<Expr>& inputs) {
  if (std::ranges::equal(inputs, step.node()->inputs, {}, &Expr::node)) return step;
  Node node = *step.node();
  std::ranges::transform(inputs, node.inputs.begin(), &Expr::node);
  return Expr(std::move(node));
}

const Node& origin(const Node& node) {
  const bool moves = node.kind == Node::Kind::broadcast || node.kind == Node::Kind::reshape ||
                     node.kind == Node::Kind::permute;
  return moves ? origin(*node.inputs[0]) : node;
}

}  // namespace opcheck
