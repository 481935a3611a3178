// The targets for operators and their graphs: the formulas, the judge, and the built-in backends.

#include "base/errors.hpp"
#include "dumps/native/graph_record.hpp"
#include "dumps/native/record.hpp"
#include "runner/extract/exact.hpp"
#include "support.hpp"
#include "targets.hpp"

namespace opcheck::fuzz {
namespace {

Tensor tensor_in(const Json& description) {
  const std::optional<Tensor> tensor = described_tensor(description);
  if (!tensor) reject("no small tensor");
  return *tensor;
}

Arguments arguments_in(const Json& record, const Operator& op) {
  Arguments arguments{&op.signature, {}, {}, {}};
  for (const auto& input : member(record, "inputs").items())
    arguments.tensors.emplace(input.key(), tensor_in(input.value()));
  for (const auto& given : member(record, "attributes").items())
    arguments.attributes[given.key()] = native::attribute_of(given.key(), given.value());
  for (const Json& output : member(record, "outputs")) arguments.outputs.push_back(tensor_in(output));
  arguments.dtype =
      arguments.outputs.empty() ? default_result_dtype(op, arguments) : arguments.outputs[0].dtype();
  return arguments;
}

/// Whatever shapes the mutated attributes ask for, so that the judge gets past comparing them.
std::vector<Tensor> computed_outputs(const Operator& op, Arguments arguments, bool spoiled) {
  const std::vector<Tensor> recorded = std::exchange(arguments.outputs, {});
  const Reading reading = readings_of(op, arguments, false)[0];
  for (const Output& output : op.formula(arguments.with(reading.guessed))) {
    const std::size_t i = arguments.outputs.size();
    if (element_count(output.shape) > kMostElements) reject("no small result");
    arguments.outputs.push_back(
        Tensor::zeros(i < recorded.size() ? recorded[i].dtype() : arguments.dtype, output.shape));
  }
  std::vector<Tensor> outputs = exact_outputs(op, arguments, reading, procedure_with(nullptr).context);
  if (spoiled && outputs[0].size() > 0) write_element(outputs[0].dtype(), outputs[0].writable_data(), 77);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = outputs[i].converted(arguments.outputs[i].dtype());
  return outputs;
}

TensorSource source_of(const Tensor& tensor) {
  return {"memory", [tensor] { return tensor; }};
}

void check_record(const Json& record) {
  const Json& name = member(record, "op");
  Call call;
  call.op = name.is_string() ? find_operator(name.get<std::string>()) : nullptr;
  if (call.op == nullptr) return;
  const Arguments arguments = arguments_in(record, *call.op);
  call.op_name = call.op->name;
  call.attributes = arguments.attributes;
  call.from_module = member(record, "inferred") == true;
  for (const auto& [key, tensor] : arguments.tensors) call.inputs[key] = source_of(tensor);

  const Backend* backend = nullptr;
  for (const Backend* built_in : replay_backends()) {
    if (member(record, "backend") == built_in->name()) backend = built_in;
  }
  const Json& judged = member(record, "judge");
  if (backend == nullptr) {
    for (const Tensor& output : judged == "recorded"
                                    ? arguments.outputs
                                    : computed_outputs(*call.op, arguments, judged == "spoiled"))
      call.outputs.push_back(source_of(output));
  }
  for (const Result& result : check_call(call, procedure_with(backend))) require_no_fault(result.message);
}

TensorSource listed_source(const Json& description) {
  const Tensor tensor = tensor_in(description);
  TensorSource source = source_of(tensor);
  source.statistics =
      std::make_shared<const Statistics>(Statistics{tensor.dtype(), tensor.shape(), {}, {}, {}, {}});
  return source;
}

void check_graph(const Json& record) {
  native::GraphRecords records;
  records.add(record, 0, "", listed_source);
  const auto graph = records.find(native::text_member(record, "id"));
  Call call;
  for (const Json& input : member(record, "inputs"))
    call.inputs[native::text_member(input, "name")] = listed_source(input);
  if (const std::string wrt = native::text_member(record, "wrt"); !wrt.empty()) {
    const graph::Value& result = graph->values[graph->outputs[0]];
    call.inputs["grad_output"] =
        listed_source({{"dtype", name(result.dtype)}, {"shape", Json::parse(to_string(result.shape))}});
    call.attributes["wrt"] = wrt;
    call.backward = true;
  }
  bind_graph(graph, {}, "", false, call);
  Arguments arguments{&call.op->signature, {}, {}, {}};
  for (const auto& [key, source] : call.inputs) arguments.tensors.emplace(key, source.load());
  for (const DType dtype : call.op->graph_dtypes) arguments.outputs.push_back(Tensor::zeros(dtype, {}));
  for (const Tensor& output : computed_outputs(*call.op, arguments, member(record, "judge") == "spoiled"))
    call.outputs.push_back(source_of(output));
  for (const Result& result : check_call(call, procedure_with(nullptr))) require_no_fault(result.message);
}

}  // namespace

void graphs(std::string_view bytes) {
  allowing_refusal([&] { check_graph(parse_json(bytes)); });
}

void operators(std::string_view bytes) {
  allowing_refusal([&] { check_record(parse_json(bytes)); });
}

}  // namespace opcheck::fuzz
