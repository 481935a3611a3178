#pragma once

// One layer of a recurrent network in one direction, over all time steps, and its gradients.

#include <optional>

#include "ops/recurrent/cells.hpp"

namespace opcheck::recurrent {

enum class Cell : unsigned char {
  relu,
  tanh,
  lstm,
  gru,
  gru_reset_first,  ///< ONNX's default: the reset gate multiplies the hidden state before its weights do
};

Index gate_count(Cell cell);

/// Where the tokens of a batch of sequences lie among the rows of a matrix.
struct Sequences {
  /// For each time step and sequence, its row, or -1 once the sequence has ended.
  std::vector<Shape> rows;
  Index row_count = 0;

  [[nodiscard]] Index batch() const { return std::ssize(rows.at(0)); }
};

/// Sequences of one length, in a tensor of [time, batch] or [batch, time] rows.
Sequences padded_sequences(Index length, Index batch, bool batch_first);

/// Declines a formula that would take too much memory.
void require_few_steps(Index length, Index layers);

/// Also the form of their gradients.
struct Weights {
  Expr input;   ///< [gates·hidden, features]
  Expr hidden;  ///< [gates·hidden, hidden or projected]
  std::optional<Expr> input_bias = {};
  std::optional<Expr> hidden_bias = {};
  std::optional<Expr> projection = {};  ///< [projected, hidden]
};

/// A row for each sequence. Only an LSTM reads `cell`.
struct State {
  Expr hidden;
  Expr cell;
};

struct LayerGradients {
  Expr input;
  State initial;
  Weights weights;
};

class Layer {
 public:
  struct Form {
    Cell cell;
    bool is_reversed;
    DType dtype;  ///< Of the products' factors, and of what kernels may store between steps
    bool is_in_graph;
  };

  /// `input` has a row for each token.
  Layer(const Form& form, Sequences sequences, Weights weights, const Expr& input, const State& initial);

  /// A row for each token. Those that belong to no sequence are zero.
  [[nodiscard]] Expr output() const;
  [[nodiscard]] const State& last_state() const { return last_; }

  [[nodiscard]] LayerGradients gradients(const Expr& of_output, const State& of_last) const;

 private:
  /// What the gradient needs of a time step.
  struct Step {
    Index time;
    State earlier;
    std::vector<Expr> gates;
    Expr inner;        ///< An LSTM's cell state, or what a GRU's reset gate multiplies
    Expr unprojected;  ///< The hidden state that the cell gives
    Expr hidden;
  };

  [[nodiscard]] Step advance(Index time, const Expr& input_sums, const State& earlier) const;
  [[nodiscard]] StepGradients pull_back(const Step& step, const Expr& of_hidden, const Expr& of_cell) const;

  /// x·weightᵀ + bias
  [[nodiscard]] Expr affine(const Expr& x, const Expr& weight, const std::optional<Expr>& bias) const;
  [[nodiscard]] Expr product(const Expr& a, const Expr& b) const;
  [[nodiscard]] Expr kept(const Expr& x) const { return stored(x, form_.dtype); }

  /// `now` for the sequences that have this time step, and `before` for the others.
  [[nodiscard]] Expr while_running(Index time, const Expr& now, const Expr& before) const;

  /// From a matrix for each of steps_, a row for each token.
  [[nodiscard]] Expr by_token(const std::vector<Expr>& by_step) const;

  Form form_;
  Sequences sequences_;
  Weights weights_;
  Expr input_;
  State last_;
  std::vector<Step> steps_;
};

/// Errors that are added at their worst grow exponentially along a sequence, so the results get the budget of
/// a graph. Within a graph they are left to that one's.
Outputs with_budget_of_graph(const std::vector<Expr>& results, const Arguments& arguments);

}  // namespace opcheck::recurrent
