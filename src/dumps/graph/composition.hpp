#pragma once

// The formula of a graph, from those of its steps.

#include <exception>
#include <unordered_map>

#include "dumps/graph/bound_step.hpp"
#include "reference/graph_budget.hpp"

namespace opcheck::graph {

/// A value of a graph.
struct Composed {
  TypedExpr operand;   ///< As later steps read it
  Expr unrounded;      ///< As an output is held against it, which is allowed a rounding of its own
  bool is_exact;       ///< Every sound kernel has this operand
  bool must_be_exact;  ///< Every sound kernel has `unrounded`, correctly rounded
};

class Composition {
 public:
  /// `call` has the graph's inputs. If `compute` is set, it gives the values that choices are made by, and
  /// `seed` breaks their ties.
  Composition(const Graph& graph, const Arguments& call, ComputeValues compute, std::uint64_t seed);

  /// These values, which the call's outputs stand for.
  std::vector<Composed> values(const std::vector<int>& wanted);

  /// The gradients of these inputs, as autograd computes them from the call's "grad_output.N".
  std::vector<Composed> gradients(const std::vector<int>& wanted);

  /// Whether a step has made a choice that a sound kernel may make otherwise.
  [[nodiscard]] bool has_choices() const { return has_choices_; }
  [[nodiscard]] bool is_fp64() const { return is_fp64_; }

 private:
  /// An operator's application, which is kept for its gradient.
  struct Applied {
    const Step* step;
    BoundCall call;
    Arguments arguments;
    bool has_exact_operands;
  };

  // composition.cpp
  void compose_steps(const std::vector<int>& wanted);

  /// `has_read_exact`: no value that the binder has read may differ between kernels.
  void compose(const Step& step, const BoundCall& call, bool has_read_exact);

  [[nodiscard]] const Composed& value(int number) const;
  [[nodiscard]] TypedExpr input(const std::string& name, const Value& due) const;
  Tensor evaluated(const TypedExpr& operand, bool is_exact, bool for_order, bool breaks_ties);

  /// An operator's output, as a value of this dtype. `has_exact_operands` and `place` are those of its step.
  Composed finished(const Operator& op, const Arguments& arguments, const Output& output, DType dtype,
                    bool has_exact_operands, const std::string& place);

  /// The same formula, whose new steps belong to `step`.
  Expr labelled(const Expr& formula, const std::shared_ptr<const GraphStep>& step);

  /// The same value, after `move` has rearranged its elements.
  Composed moved(const Composed& value, const std::function<TypedExpr(const TypedExpr&)>& move,
                 const std::string& place);

  // gradients.cpp
  void pull_back(const Applied& applied, const std::vector<bool>& varies);
  void add_gradient(int number, const Composed& gradient, const std::string& place);

  const Graph& graph_;
  const Arguments& call_;
  ComputeValues compute_;
  std::uint64_t seed_;
  std::vector<std::optional<Composed>> values_;
  std::vector<std::exception_ptr> obstacles_;  ///< Of each value. One matters only if the value is read
  std::map<int, Tensor> claimed_;              ///< The values that the call has as outputs
  std::vector<Applied> applied_;
  std::vector<std::optional<Composed>> gradients_;
  std::unordered_map<std::shared_ptr<const Node>, Expr> labelled_;
  std::unordered_map<const Node*, int> depths_;
  int labels_ = 0;
  bool keeps_applied_ = false;
  bool has_choices_ = false;
  bool is_fp64_ = true;
};

/// Runs `work`, and puts `place` into the message of what that throws.
void at_place(const std::string& place, const std::function<void()>& work);

/// `x`, whose elements are in the places that `numbers` gives them, back in a tensor of `shape`.
TypedExpr put_back(const TypedExpr& x, const Tensor& numbers, const Shape& shape);

}  // namespace opcheck::graph
