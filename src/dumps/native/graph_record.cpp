#include "dumps/native/graph_record.hpp"

#include <algorithm>
#include <filesystem>
#include <unordered_map>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/graph/bound_step.hpp"
#include "dumps/native/record.hpp"

namespace opcheck::native {
namespace {

bool is_identifier(std::string_view name) {
  const auto is_letter = [](char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  return !name.empty() && is_letter(name[0]) &&
         std::ranges::all_of(name, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); });
}

std::string place_of_step(const Json& step, const std::string& op, std::size_t number) {
  constexpr std::size_t kLongestCode = 120;
  const Origin origin = origin_of(step);
  if (!origin.source) {
    return origin.module.empty() ? fmt::format("{} as step {}", op, number)
                                 : fmt::format("{} in {}", op, origin.module);
  }
  const SourceLine& at = *origin.source;
  const std::string_view code = trimmed(at.code);
  return fmt::format("{} at {}:{}{}", op, std::filesystem::path(at.file).filename().string(), at.line,
                     code.empty() || code.size() > kLongestCode ? "" : fmt::format(" (`{}`)", code));
}

class GraphReader {
 public:
  graph::Graph graph;

  void read(const Json& record, const TensorReader& read_tensor) {
    const Json& steps = optional_member(record, "steps", &Json::is_array);
    if (steps.size() > graph::kMostSteps)
      decline("it has {} steps, and a graph may have {}", steps.size(), graph::kMostSteps);
    for (const Json& input : optional_member(record, "inputs", &Json::is_array)) {
      graph.inputs.push_back(add(described(input)));
      const std::string& name = graph.values.back().name;
      if (!is_identifier(name) || name == "dtype" || name == "wrt")
        reject("an input's name must be an identifier other than dtype and wrt, not '{}'", name);
    }
    for (const auto& item : optional_member(record, "constants", &Json::is_object).items()) {
      const TensorSource source = read_tensor(item.value());
      add({item.key(), source.statistics->dtype, source.statistics->shape, {}, source});
    }
    for (const Json& step : steps) add_step(step);
    for (const Json& output : optional_member(record, "outputs", &Json::is_array))
      graph.outputs.push_back(named(output));
    if (graph.outputs.empty()) reject("it has no outputs");
    graph.products = graph::products_of(graph);
    graph.record = record.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

 private:
  static graph::Value described(const Json& value) {
    const std::string name = text_member(value, "name");
    if (name.empty()) reject("a value lacks its name");
    const TensorSource listed =
        source_of({{"dtype", member(value, "dtype")}, {"shape", member(value, "shape")}}, {});
    graph::Value result{name, listed.statistics->dtype, listed.statistics->shape};
    if (rank_of(result.shape) > kMaxRank)
      decline("tensors of more than {} dimensions are not supported", kMaxRank);
    if (const Json& given = member(value, "strides"); !given.is_null()) {
      const Attribute strides = attribute_of("strides", given);
      if (!std::holds_alternative<Shape>(strides))
        reject("the strides of '{}' are not a list of integers", name);
      result.strides = std::get<Shape>(strides);
    }
    return result;
  }

  int add(graph::Value value) {
    const int number = static_cast<int>(graph.values.size());
    if (!numbers_.emplace(value.name, number).second) reject("two values have the name '{}'", value.name);
    graph.values.push_back(std::move(value));
    return number;
  }

  [[nodiscard]] int named(const Json& name) const {
    if (!name.is_string()) reject("a value is referred to by something other than its name");
    const auto found = numbers_.find(name.get<std::string>());
    if (found == numbers_.end()) reject("'{}' is read before any step gives it", name.get<std::string>());
    return found->second;
  }

  void add_step(const Json& record) {
    graph::Step step;
    step.op = text_member(record, "op");
    if (step.op.empty()) reject("its step {} lacks its 'op'", graph.steps.size());
    step.place = with_zeros_spelled(place_of_step(record, step.op, graph.steps.size()));
    step.opset = small_number(record, "opset");
    step.skip = text_member(record, "skip");
    for (const auto& item : optional_member(record, "attributes", &Json::is_object).items())
      step.attributes[item.key()] = attribute_of(item.key(), item.value());
    for (const auto& item : optional_member(record, "inputs", &Json::is_object).items()) {
      if (!item.value().is_null()) step.inputs[item.key()] = named(item.value());
    }
    for (const Json& output : optional_member(record, "outputs", &Json::is_array))
      step.outputs.push_back(output.is_null() ? std::nullopt : std::optional(add(described(output))));
    graph.steps.push_back(std::move(step));
  }

  std::unordered_map<std::string, int> numbers_;
};

}  // namespace

void GraphRecords::add(const Json& record, std::size_t bytes, const std::string& place,
                       const TensorReader& read_tensor) {
  const std::string id = text_member(record, "id");
  if (id.empty()) reject("a graph lacks its 'id'");
  if (entries_.contains(id)) reject("an earlier graph has its id '{}'", id);
  Entry& entry = entries_[id];
  entry.obstacle = attempt([&] {
    if (bytes > graph::kMostRecordBytes)
      decline("it takes {} bytes, and a graph may take {}", bytes, graph::kMostRecordBytes);
    GraphReader reader;
    reader.graph.id = id;
    reader.read(record, read_tensor);
    entry.graph = std::make_shared<const graph::Graph>(std::move(reader.graph));
  });
  if (entry.obstacle)
    entry.obstacle->message = fmt::format("in its graph{}, {}", place, entry.obstacle->message);
}

std::shared_ptr<const graph::Graph> GraphRecords::find(const std::string& id) const {
  const auto found = entries_.find(id);
  if (found == entries_.end()) reject("no graph before it has the id '{}'", id);
  if (found->second.obstacle) throw_obstacle(*found->second.obstacle);
  return found->second.graph;
}

}  // namespace opcheck::native
