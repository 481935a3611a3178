#pragma once

// A graph of operators, as a dump holds it. docs/graphs.md describes the format.

#include <optional>
#include <string>
#include <vector>

#include "dumps/foreign_call.hpp"

namespace opcheck::graph {

constexpr std::size_t kMostSteps = 20'000;
constexpr std::size_t kMostRecordBytes = std::size_t{16} << 20U;

/// An input, a constant, or the result of a step.
struct Value {
  std::string name;
  DType dtype = DType::fp32;
  Shape shape;
  std::optional<Shape> strides = {};
  std::optional<TensorSource> constant = {};
};

/// A call in its framework's own names. It refers to values by their places in Graph::values.
struct Step {
  std::string op;
  std::optional<int> opset;
  Attributes attributes;
  std::map<std::string, int> inputs;
  std::vector<std::optional<int>> outputs;
  std::string skip;   ///< Why the writer could not record it
  std::string place;  ///< For messages: "aten::mul at ref.py:12 (`y = x * w`)"
};

/// Each step reads only values that come before its own.
struct Graph {
  std::string id;
  std::vector<Value> values;
  std::vector<int> inputs;
  std::vector<Step> steps;
  std::vector<int> outputs;
  Traits products;     ///< Which kinds its steps have: matmul, convolution and attention
  std::string record;  ///< As it was read, for writing it again
};

/// Of what it computes from its inputs and constants. Names and source lines do not count.
std::uint64_t hash_of_steps(const Graph& graph);

}  // namespace opcheck::graph

namespace opcheck {

/// What a call of a graph computes.
struct GraphCall {
  std::shared_ptr<const graph::Graph> graph;
  std::vector<int> wrt;     ///< If not empty, its results are the gradients of these inputs
  std::vector<bool> given;  ///< For each of those results, whether the kernel gives it
  std::string advisory;     ///< If not empty, why a mismatch is only a remark
  bool overlaps = false;    ///< Other calls hold the same work
  Operator op;
};

/// What the names of such operators start with, before the kernel's own.
constexpr std::string_view kGraphPrefix = "graph::";

/// Makes `call`, which has its name, direction, inputs and attributes, a call of the graph. `given` says for
/// each output of the record whether it is there, and is empty if the call has none.
void bind_graph(std::shared_ptr<const graph::Graph> graph, std::vector<bool> given, std::string advisory,
                bool overlaps, Call& call);

}  // namespace opcheck
