#pragma once

#include <list>
#include <map>
#include <mutex>

#include "reference/graph_budget.hpp"

namespace opcheck {

/// The results of a graph of operators, for an Evaluator. They share most of their work, so all are computed
/// at once when the first is asked for, and kept.
class Simulation {
 public:
  /// Formulas with the values of `results`, and with the graph's budget as their error.
  static std::vector<Expr> of(const std::vector<Expr>& results, GraphFacts facts);

  Simulation(std::vector<Expr> results, GraphFacts facts)
      : results_(std::move(results)), facts_(std::move(facts)) {}

  /// Rewrites the steps of a formula, whatever its last one is.
  using Change = std::function<Expr(const Expr&)>;

  /// The formulas of a simulation of the changed results. It is made once for each `key`, which stands for
  /// the change.
  std::vector<Expr> changed(const std::string& key, const Change& change);

  /// Whether the results rest on choices, such as the top k of a row, that a kernel may make otherwise.
  [[nodiscard]] bool has_choices() const { return facts_.choose_again != nullptr; }

  /// The formula of a simulation of some elements of one result, in a graph without such choices.
  [[nodiscard]] Expr of_part(const Expr& part, const Tensor& claimed) const {
    return of({part}, {{claimed}, facts_.is_fp64, facts_.is_exact, nullptr})[0];
  }

  /// Does the shared work with all threads. Otherwise the first tile does it alone.
  void prepare(const Setting& setting, ThreadPool& pool);

  Tile tile(int result, const Box& box, const Setting& setting, ThreadPool& pool);

 private:
  // The caller holds the mutex.
  const Stages& stages();
  const std::vector<BudgetedResult>& in_fp64(const Setting& setting, ThreadPool& pool);
  const Stages::Pieces& all_in_mpfr(const Setting& setting, ThreadPool& pool);
  const Stages::Pieces& all_stages_in_fp64(ThreadPool& pool);

  Tile part_in_mpfr(int result, const Box& box, const Setting& setting, ThreadPool& pool);

  std::vector<Expr> results_;
  GraphFacts facts_;
  std::mutex mutex_;
  std::map<std::string, std::vector<Expr>> changed_;
  std::optional<Stages> stages_;
  std::list<std::pair<ErrorModel, std::vector<BudgetedResult>>> by_model_;
  std::optional<Stages::Pieces> mpfr_results_;
  std::optional<Stages::Pieces> fp64_stages_;
};

}  // namespace opcheck
