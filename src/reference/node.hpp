#pragma once

#include <memory>
#include <optional>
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

/// One step of a formula. Formulas are written with the functions of expr.hpp, which make these.
struct Node {
  enum class Kind : unsigned char {
    operand,    ///< The call's data
    constant,   ///< The formula's own numbers
    broadcast,  ///< Every other elementwise step has operands of its own shape
    unary,
    binary,
    select,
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
  DType dtype = DType::fp32;  ///< stored
  bool any_scale = false;     ///< stored
  bool shared = false;        ///< Computed once for all tiles
  std::shared_ptr<const Segments> segments;  ///< combine
};

}  // namespace opcheck
