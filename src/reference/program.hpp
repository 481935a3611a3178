#pragma once

#include <array>
#include <vector>

#include "reference/box.hpp"
#include "reference/expr.hpp"

namespace opcheck {

/// How to cut up the computing of an array. It depends on shapes alone, never on the number of threads.
struct Tiling {
  Partition blocks;     ///< Units of work for a thread. A block's matrix products are computed in one go
  Index tile_elements;  ///< Within a block, the rest is computed in tiles of this size, which stay in cache
};

/// A formula as a list of steps, each after its inputs.
class Program {
 public:
  struct Step {
    const Node* node;
    std::array<int, 3> inputs;
    bool kept;    ///< Its latest tile is likely to be asked for again
    bool shared;  ///< A reduction that many blocks need, and that is computed once for all
  };

  explicit Program(Expr root);

  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] int root() const { return static_cast<int>(steps_.size()) - 1; }
  [[nodiscard]] const Shape& shape() const { return root_.shape(); }
  [[nodiscard]] bool has(Node::Kind kind) const;

  [[nodiscard]] bool shares_reductions() const;

  /// Whether `dtype` holds all the data that the formula reads, apart from single numbers.
  [[nodiscard]] bool data_fits(DType dtype) const;

  /// The steps of this kind that `step` is an elementwise function of, element for element.
  [[nodiscard]] std::vector<int> aligned(int step, Node::Kind kind) const;

  [[nodiscard]] Tiling tiling(int step) const;

 private:
  [[nodiscard]] Index longest_fused_reduction(int step) const;

  Expr root_;
  std::vector<Step> steps_;
};

inline bool is_source(const Node& node) { return node.tensor.has_value(); }

}  // namespace opcheck
