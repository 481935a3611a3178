#include "reference/whole_steps.hpp"

#include <algorithm>
#include <functional>
#include <unordered_set>

#include "reference/rewrite.hpp"
#include "reference/stages.hpp"

namespace opcheck {

void WholeSteps::compute(const Expr& formula, const Setting& setting, ThreadPool& pool) {
  constexpr Index kMostElements = Index{1} << 24;
  formulas_.push_back(formula);
  std::vector<Expr> steps;
  std::unordered_set<const Node*> seen;
  const std::function<void(const Expr&)> list = [&](const Expr& step) {
    const Node& node = *step.node();
    if (!seen.insert(&node).second || values_.contains(&node)) return;
    for (const auto& from : node.inputs) list(Expr(from));
    if (!is_source(node) && node.kind != Node::Kind::broadcast && element_count(node.shape) > 0)
      steps.push_back(step);
  };
  list(formula);
  std::ranges::stable_partition(steps, [](const Expr& step) { return step.node()->terms > 1; });
  std::erase_if(steps, [&](const Expr& step) {
    const bool fits = elements_ + element_count(step.shape()) <= kMostElements;
    elements_ += fits ? element_count(step.shape()) : 0;
    return !fits;
  });
  if (steps.empty()) return;
  const Stages stages(steps);
  const Stages::Pieces pieces = stages.run(stages.needed(false), setting, pool);
  for (std::size_t i = 0; i < steps.size(); ++i)
    values_.emplace(steps[i].node().get(),
                    constants(tensor_of(pieces[stages.stage_of(i)].tile.value, steps[i].shape())));
}

Expr WholeSteps::put_into(const Expr& formula) const {
  if (values_.empty()) return formula;
  std::unordered_map<const Node*, Expr> done;
  const std::function<Expr(const Expr&)> visit = [&](const Expr& step) {
    const Node* node = step.node().get();
    if (const auto known = values_.find(node); known != values_.end()) return known->second;
    if (const auto known = done.find(node); known != done.end()) return known->second;
    std::vector<Expr> inputs;
    inputs.reserve(node->inputs.size());
    for (const auto& from : node->inputs) inputs.push_back(visit(Expr(from)));
    return done.emplace(node, with_inputs(step, inputs)).first->second;
  };
  return visit(formula);
}

}  // namespace opcheck
