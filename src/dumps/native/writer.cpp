#include "dumps/native/writer.hpp"

#include <cmath>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/native/format.hpp"
#include "dumps/native/recorded_devices.hpp"
#include "opcheck/opcheck.hpp"
#include "tensor/tensor_writer.hpp"

namespace opcheck::native {
namespace {

struct AttributeJson {
  OrderedJson operator()(std::monostate /*none*/) const { return nullptr; }

  /// A bare "NaN" would read as a string attribute.
  OrderedJson operator()(double value) const {
    return std::isfinite(value) ? OrderedJson(value) : OrderedJson{{"float", json_number(value)}};
  }

  OrderedJson operator()(const std::vector<double>& values) const {
    OrderedJson list = OrderedJson::array();
    for (const double value : values) list.push_back((*this)(value));
    return list;
  }

  template <class Plain>
  OrderedJson operator()(const Plain& value) const {
    return value;
  }
};

void add_origin(const Origin& origin, OrderedJson& record) {
  if (!origin.module.empty()) record["module"] = origin.module;
  if (const std::optional<SourceLine>& at = origin.source)
    record["source"] = {
        {"file", at->file}, {"line", at->line}, {"function", at->function}, {"code", at->code}};
  if (origin.step) record["step"] = *origin.step;
  if (origin.rank) record["rank"] = *origin.rank;
}

}  // namespace

Writer::Writer(std::filesystem::path folder) : folder_(std::move(folder)), index_(folder_ / kIndexName) {
  append({{"format", kFormat}, {"version", kVersion}, {"writer", fmt::format("opcheck {}", version())}});
}

OrderedJson Writer::store(const Tensor& tensor) {
  const std::string key = "tensor";
  const auto bytes = safetensors_bytes(key, tensor);
  // The hash only proposes a name: the bytes decide whether a file is this tensor.
  for (std::uint64_t hash = stable_hash(bytes);; ++hash) {
    const std::string file = fmt::format("tensors/{:016x}.safetensors", hash);
    if (!std::filesystem::exists(folder_ / file)) {
      write_atomically(folder_ / file, bytes);
    } else if (map_file(folder_ / file).bytes != bytes) {
      continue;
    }
    return {{"file", file}, {"key", key}, {"dtype", name(tensor.dtype())}, {"shape", tensor.shape()}};
  }
}

std::string Writer::add_graph(const std::shared_ptr<const graph::Graph>& graph) {
  if (const auto known = graph_ids_.find(graph); known != graph_ids_.end()) return known->second;
  OrderedJson record = OrderedJson::parse(graph->record);
  // The graphs may come from several dumps, in each of which an id means something else.
  record["id"] = std::to_string(graph_ids_.size());
  for (const graph::Value& value : graph->values) {
    if (value.constant) record["constants"][value.name] = store(value.constant->load());
  }
  append(record);
  return graph_ids_[graph] = record["id"].get<std::string>();
}

void Writer::add(const Call& call, const OrderedJson& more) {
  OrderedJson record = {{"record", "call"},
                        {"id", call.id},
                        {"op", call.op_name},
                        {"direction", call.backward ? "backward" : "forward"}};
  if (call.graph) {
    record["graph"] = add_graph(call.graph->graph);
  } else if (call.op->name != call.op_name + (call.backward ? "_backward" : "")) {
    record["formula"] = call.op->name;
  }
  if (call.from_module) record["inferred"] = true;
  record["attributes"] = OrderedJson::object();
  for (const auto& [name, value] : call.attributes)
    record["attributes"][name] = std::visit(AttributeJson(), value);
  record["inputs"] = OrderedJson::object();
  for (const auto& [name, source] : call.inputs) record["inputs"][name] = store(source.load());
  record["outputs"] = OrderedJson::array();
  for (const TensorSource& source : call.outputs) record["outputs"].push_back(store(source.load()));
  for (std::size_t i = 0; call.graph && i < call.graph->given.size(); ++i) {
    if (!call.graph->given[i])
      record["outputs"].insert(record["outputs"].begin() + static_cast<Index>(i), nullptr);
  }
  add_origin(call.origin, record);
  record.update(more);
  if (const RecordedDevice device = call.device ? *call.device : RecordedDevice(); device != device_)
    append(environment_record(std::exchange(device_, device), device));
  append(record);
}

void Writer::finish() { append({{"record", "end"}}); }

void Writer::append(const OrderedJson& record) { index_.append(json_line(record) + "\n"); }

}  // namespace opcheck::native
