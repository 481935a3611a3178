// A call of a graph, and the operator that belongs to it.

#include <algorithm>

#include "base/counted.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/graph/composition.hpp"
#include "reference/simulation.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck {
namespace {

/// What the formula of a call is made from. The operator cannot hold the GraphCall, which holds it.
struct Recipe {
  std::shared_ptr<const graph::Graph> graph;
  std::vector<int> wrt;
  std::vector<bool> given;

  /// The values whose dtypes and shapes the call's outputs have.
  [[nodiscard]] std::vector<int> results() const {
    std::vector<int> values;
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (given[i]) values.push_back((wrt.empty() ? graph->outputs : wrt)[i]);
    }
    return values;
  }

  [[nodiscard]] std::vector<graph::Composed> compose(graph::Composition& composition) const {
    return wrt.empty() ? composition.values(results()) : composition.gradients(results());
  }
};

/// Of the results that must be exact, or of the others.
std::vector<Expr> formulas_of(const std::vector<graph::Composed>& results, const std::vector<bool>& is_exact,
                              bool exact) {
  std::vector<Expr> formulas;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (is_exact[i] == exact) formulas.push_back(results[i].unrounded);
  }
  return formulas;
}

/// The constants count too: they may be a model's weights.
Index elements_at_hand(const graph::Graph& graph, const Arguments& arguments) {
  Index count = 0;
  for (const auto& [name, tensor] : arguments.tensors) count += stored_elements(tensor);
  for (const Tensor& output : arguments.outputs) count += stored_elements(output);
  for (const graph::Value& value : graph.values)
    count += value.constant ? stored_elements(value.constant->load()) : 0;
  return count;
}

Outputs outputs_of_graph(const Recipe& recipe, const Arguments& arguments) {
  const SizeLimit limit(elements_at_hand(*recipe.graph, arguments));
  graph::Composition composition(*recipe.graph, arguments, nullptr, 0);
  const std::vector<graph::Composed> results = recipe.compose(composition);
  std::vector<bool> is_exact;
  GraphFacts facts;
  facts.is_fp64 = composition.is_fp64();
  for (const graph::Composed& result : results) {
    if (!result.must_be_exact && is_exact.size() < arguments.outputs.size())
      facts.claimed.push_back(arguments.outputs[is_exact.size()]);
    is_exact.push_back(result.must_be_exact);
  }
  if (composition.has_choices()) {
    facts.choose_again = [recipe, arguments, is_exact](const ComputeValues& compute, std::uint64_t seed) {
      graph::Composition again(*recipe.graph, arguments, compute, seed);
      return formulas_of(recipe.compose(again), is_exact, false);
    };
  }
  const std::vector<Expr> rounded = Simulation::of(formulas_of(results, is_exact, false), std::move(facts));
  const std::vector<Expr> exact =
      Simulation::of(formulas_of(results, is_exact, true), {{}, false, true, nullptr});
  auto next_rounded = rounded.begin();
  auto next_exact = exact.begin();
  Outputs outputs;
  for (const graph::Composed& result : results) {
    Output& output = outputs.emplace_back(result.must_be_exact ? *next_exact++ : *next_rounded++);
    output.exact = result.must_be_exact;
    output.quantized = !result.must_be_exact && !is_float(result.operand.dtype());
  }
  return outputs;
}

std::vector<int> wanted_inputs(const graph::Graph& graph, const Call& call) {
  const auto wrt = call.attributes.find("wrt");
  if (wrt == call.attributes.end() || is_none(wrt->second)) return {};
  if (!call.backward) reject("it has the attribute 'wrt', but its direction is not backward");
  std::vector<int> inputs;
  for (const std::string& name : split(to_string(wrt->second), ',')) {
    const auto found =
        std::ranges::find(graph.inputs, name, [&](int value) { return graph.values[value].name; });
    if (found == graph.inputs.end() || !is_float(graph.values[*found].dtype))
      reject("its 'wrt' names '{}', which is no floating-point input of its graph", name);
    inputs.push_back(*found);
  }
  if (inputs.empty()) reject("its 'wrt' names no input");
  return inputs;
}

/// As a signature lists them.
std::string parameters_of(const graph::Graph& graph, bool is_gradient, const Call& call) {
  std::vector<std::string> parameters;
  std::vector<std::string> names;
  for (const int input : graph.inputs) {
    const std::string& name = graph.values[input].name;
    if (!call.inputs.contains(name)) reject("it lacks '{}', an input of its graph", name);
    parameters.push_back("Tensor " + name);
    names.push_back(name);
  }
  if (is_gradient) {
    for (std::size_t i = 0; i < graph.outputs.size(); ++i) names.push_back(fmt::format("grad_output.{}", i));
    parameters.emplace_back("Tensor[] grad_output");
  }
  std::ranges::sort(names);
  for (const auto& [name, source] : call.inputs) {
    if (!std::ranges::binary_search(names, name)) reject("its graph has no input '{}'", name);
  }
  if (is_gradient && call.inputs.size() == graph.inputs.size()) reject("it lacks its input 'grad_output'");
  return join(parameters, ", ");
}

}  // namespace

std::uint64_t graph::hash_of_steps(const Graph& graph) {
  std::string text;
  for (const Value& value : graph.values)
    text += fmt::format("{} {};", name(value.dtype), to_string(value.shape));
  for (const Step& step : graph.steps) {
    text += fmt::format("{} {} {}", step.op, step.opset.value_or(0), to_string(step.attributes));
    for (const auto& [parameter, value] : step.inputs) text += fmt::format(" {}={}", parameter, value);
  }
  for (const int output : graph.outputs) text += fmt::format(" {}", output);
  return stable_hash(text);
}

void bind_graph(std::shared_ptr<const graph::Graph> graph, std::vector<bool> given, std::string advisory,
                bool overlaps, Call& call) {
  const std::vector<int> wrt = wanted_inputs(*graph, call);
  if (auto first = call.inputs.extract("grad_output"); first && !wrt.empty()) {
    call.inputs.insert_or_assign("grad_output.0", std::move(first.mapped()));
  } else if (first) {
    call.inputs.insert(std::move(first));
  }
  const std::size_t count = wrt.empty() ? graph->outputs.size() : wrt.size();
  if (given.empty()) given.assign(count, true);
  if (given.size() != count)
    reject("it has {}, but its graph gives {}", counted(std::ssize(given), "output"), count);
  const Recipe recipe{graph, wrt, given};
  if (recipe.results().empty()) nothing_to_check("it gives none of the results of its graph");

  const std::size_t colons = call.op_name.rfind("::");
  Operator op{
      fmt::format("{}{}{}", kGraphPrefix, call.op_name.substr(colons == std::string::npos ? 0 : colons + 2),
                  call.backward ? "_backward" : ""),
      parameters_of(*graph, !wrt.empty(), call).c_str(),
      [recipe](const Arguments& arguments) { return outputs_of_graph(recipe, arguments); }};
  op.traits = graph->products;
  for (const int value : recipe.results()) op.graph_dtypes.push_back(graph->values[value].dtype);
  call.graph = std::make_shared<const GraphCall>(
      GraphCall{std::move(graph), wrt, std::move(given), std::move(advisory), overlaps, std::move(op)});
  call.op = &call.graph->op;
  call.output_form = OutputForm::dispatched;
}

}  // namespace opcheck
