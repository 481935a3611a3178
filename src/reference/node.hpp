#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "reference/primitives.hpp"
#include "tensor/tensor.hpp"

namespace opcheck {

/// Lists of positions: list i is positions[starts[i]] up to positions[starts[i + 1]].
struct Segments {
  Shape starts{0};
  Shape positions;

  /// Ends the current list.
  void close() { starts.push_back(static_cast<Index>(positions.size())); }
  [[nodiscard]] Index count() const { return static_cast<Index>(starts.size()) - 1; }
};

class Simulation;

/// The step of a graph of operators that a part of a formula comes from.
struct GraphStep {
  int number = 0;
  std::string place;       ///< For messages: "aten::mul at ref.py:12 (`y = x * w`)"
  bool rounds = true;      ///< Copies, selections and integer arithmetic do not
  bool has_floats = true;  ///< Among its operands, so that a comparison in it may go either way
};

/// One step of a formula. Formulas are written with the functions of expr.hpp, which make these.
struct Node {
  enum class Kind : unsigned char {
    operand,    ///< The call's data
    constant,   ///< The formula's own numbers
    given,      ///< What an earlier stage has computed: see Stages
    broadcast,  ///< Every other elementwise step has operands of its own shape
    unary,
    binary,
    select,
    quantize,
    reduce,
    scan,
    contract,
    reshape,
    permute,
    combine,
    exact,
    budgeted,
    capped,
    stored,
    library_allowance,
    sum_allowance,
    simulated,  ///< A result of a graph of operators: see Simulation
  };

  Kind kind = Kind::constant;
  Shape shape;
  std::vector<std::shared_ptr<const Node>> inputs;

  /// Operands and constants. An axis with a table of offsets uses that in place of its stride.
  std::optional<Tensor> tensor;
  std::vector<Shape> offsets;

  bool never_cast = false;  ///< operand

  Unary unary = Unary::negate;
  Binary binary = Binary::add;  ///< Also how a combination adds its terms
  Reduction reduction = Reduction::sum;
  std::vector<int> axes;      ///< reduce, scan, combine: ascending. permute: the order
  Index terms = 0;            ///< reduce, scan, contract, sum_allowance; combine: the longest list
  bool b_transposed = false;  ///< contract
  bool tensor_core = false;   ///< contract, sum_allowance: the factors are 16-bit or narrower
  DType dtype = DType::fp32;  ///< stored, quantize
  bool any_scale = false;     ///< stored
  bool shared = false;        ///< Computed once for all tiles
  std::shared_ptr<const Segments> segments;  ///< combine

  int number = 0;                          ///< given: of the stage. simulated: of the result
  std::shared_ptr<Simulation> simulation;  ///< simulated
  std::shared_ptr<const GraphStep> step;   ///< Null outside a graph, and for operands and constants
};

}  // namespace opcheck
