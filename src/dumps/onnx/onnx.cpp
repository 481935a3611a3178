#include "dumps/onnx/onnx.hpp"

#include "base/errors.hpp"
#include "dumps/onnx/adapters.hpp"

namespace opcheck::onnx {
namespace {

void bind_node(const std::string& name, const ForeignCall& node, Call& call) {
  static const SpellingTable<> table{elementwise_nodes(), movement_nodes(), recurrent_nodes(), row_nodes(),
                                     window_nodes()};
  const auto* entry = table.find(name);
  if (entry == nullptr || call.backward) decline("this operator is not supported");
  if (!node.opset) reject("it lacks its 'opset'");
  for (const std::optional<TensorSource>& output : node.outputs) {
    if (output) call.outputs.push_back(*output);
  }
  Binding b(node, call);
  b.use(entry->spelling).bind_arguments(entry->spelling);
  b.bind_attributes(entry->spelling);
  entry->adapt(b);
  b.ignore("consumed_inputs");
  b.decline_unread_arguments();
  // Only an operator with the parameter "results" can be told which of its outputs the node has.
  const Shape positions = output_positions(b);
  if (call.op->signature.find("results") != nullptr) {
    call.attributes.emplace("results", positions);
  } else if (positions.back() >= std::ssize(positions)) {
    decline("{} without one of its earlier outputs is not supported", node.name);
  }
}

}  // namespace

void bind_standard(const ForeignCall& foreign, std::vector<Call>& calls) {
  bind_node(foreign.name, foreign, calls.back());
}

void bind_microsoft(const ForeignCall& foreign, std::vector<Call>& calls) {
  bind_node(fmt::format("ms:{}", foreign.name), foreign, calls.back());
}

}  // namespace opcheck::onnx
