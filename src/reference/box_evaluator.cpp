#include "reference/box_evaluator.hpp"

#include <algorithm>

#include "reference/tile_cache.hpp"

namespace opcheck {

BoxEvaluator::BoxEvaluator(const Expr& formula, const Setting& setting, bool is_deep, ThreadPool& pool)
    : setting_(setting), pool_(pool) {
  constexpr Index kWorkOfCutting = 4000;
  constexpr Index kWorkOfListing = 300;
  if (is_deep) {
    overhead_ = kWorkOfCutting * stages_.emplace(std::vector{formula}).count();
  } else {
    evaluator_.emplace(computation_.emplace(program_.emplace(formula), setting, pool));
    overhead_ = kWorkOfListing * std::ssize(program_->steps());
  }
}

void BoxEvaluator::use(TileCache& cache) {
  if (!evaluator_) return;
  evaluator_->use(cache);
  // An emulated product or scan changes all others of its kind, also those that other formulas share.
  cache.freeze(std::ranges::any_of(program_->steps(), [](const Program::Step& step) {
    return step.node->kind != Node::Kind::reduce && step.node->reduction != Reduction::sum;
  }));
}

std::vector<double> BoxEvaluator::values(const Box& box) {
  if (evaluator_) return evaluator_->doubles(evaluator_->evaluate(box).value, box.size());
  const Stages::Boxes boxes = stages_->needed(0, box, false);
  overhead_ += static_cast<Index>(stages_->time(boxes));
  const Buffer values = stages_->run(boxes, setting_, pool_)[stages_->stage_of(0)].tile.value;
  return {as_doubles(values), as_doubles(values) + box.size()};
}

}  // namespace opcheck
