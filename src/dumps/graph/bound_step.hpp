#pragma once

// A step of a graph, put through the same binders as a recorded call.

#include "dumps/graph/graph.hpp"

namespace opcheck::graph {

/// What a binder has put in the place of an argument or a result.
struct Slot {
  std::optional<int> value;  ///< Absent for a tensor of the binder's own

  /// With a value: TypedExpr::numbers() of it as the binder has rearranged them, if it has. Without: that
  /// tensor.
  std::optional<Tensor> tensor;
};

struct BoundCall {
  const Operator* op;
  Attributes attributes;
  std::map<std::string, Slot> inputs;
  std::vector<Slot> outputs;
};

/// Nearly always one call. `read` gives the elements of a value that a binder looks at, such as a shape.
std::vector<BoundCall> bound(const Graph& graph, const Step& step, const std::function<Tensor(int)>& read);

/// For Graph::products.
Traits products_of(const Graph& graph);

/// Binds what occurs only in graphs: views, allocations and PyTorch's primitives. False for anything else.
bool bind_view_or_primitive(const std::string& op, const ForeignCall& foreign, Call& call);

}  // namespace opcheck::graph
