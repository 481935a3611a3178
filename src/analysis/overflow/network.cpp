#include "analysis/overflow/network.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "analysis/overflow/roles.hpp"
#include "base/text.hpp"

namespace opcheck::overflow {
namespace {

/// What one call could not show.
struct Blindness {
  std::vector<std::string> unseen;
  bool damaged = false;
};

void read_side(const Node& node, const std::vector<TracedTensor>& tensors, bool trust_finite,
               std::vector<Value>& values, Blindness& blindness) {
  for (const TracedTensor& tensor : tensors) {
    if (&values == &node.inputs && is_destination(node, tensor.name)) continue;
    Value value{&tensor, listed_summary(tensor), tensor.parameter};
    Summary& summary = value.summary;
    if (!is_float(summary.dtype)) continue;
    // Some devices' max and min pass over NaN, but no sum of squares does.
    if (const auto& listed = tensor.source.statistics; listed && std::isnan(listed->norm.value_or(0)))
      summary.has_nan = true;
    const std::optional<Obstacle> obstacle = attempt([&] {
      const bool is_settled = trust_finite && summary.is_known() && summary.is_finite();
      if (tensor.source.saved && !is_settled) summary = summarize(tensor);
      if (value.size() == 0 || !is_float(summary.dtype)) return;
      if (summary.is_known()) return values.push_back(value);
      blindness.unseen.push_back(
          fmt::format("{}, {}: it has neither values nor statistics", node.call->id, tensor.name));
    });
    if (!obstacle) continue;
    blindness.damaged = blindness.damaged || obstacle->verdict == Verdict::error;
    blindness.unseen.push_back(fmt::format("{}, {}: {}", node.call->id, tensor.name, obstacle->message));
    if (summary.is_known() && !attempt([&] { (void)value.size(); })) values.push_back(value);
  }
}

Blindness read_values(Node& node) {
  const Trace& trace = node.trace();
  Blindness blindness;
  read_side(node, trace.outputs, false, node.outputs, blindness);
  read_side(node, trace.inputs, node.bad_output() == nullptr, node.inputs, blindness);
  for (const std::string& reason : trace.unreadable)
    blindness.unseen.push_back(fmt::format("{}, {}", node.call->id, reason));
  const bool is_blank = trace.inputs.empty() && trace.outputs.empty() && trace.unreadable.empty();
  if (const auto& obstacle = node.call->obstacle;
      is_blank && obstacle && !node.is_collective() && trace.kind != Trace::Kind::module) {
    blindness.damaged = obstacle->verdict == Verdict::error;
    blindness.unseen.push_back(fmt::format("{}: it lists no tensor ({})", node.call->id, obstacle->message));
  }
  return blindness;
}

Lane lane_of(const Call& call) {
  Lane lane{"", "", call.origin.rank};
  const std::vector<std::string> parts = split(call.id, '/');
  const auto step = std::ranges::find_if(parts, [](auto& part) { return !!number_after("step", part); });
  if (step != parts.end()) lane.run = join({parts.begin(), step}, "/");
  if (lane.rank) {
    lane.name = fmt::format("rank{}", *lane.rank);
  } else if (parts.size() > 1 && parts[parts.size() - 2].starts_with("proc")) {
    lane.name = parts[parts.size() - 2];
  }
  return lane;
}

/// msProbe names a weight only in the entry of its module.
void name_weights(const Node& module, Node& node) {
  for (const Value& weight : module.inputs) {
    for (Value& input : node.inputs) {
      const Summary a = listed_summary(*weight.tensor), b = listed_summary(*input.tensor);
      if (input.parameter.empty() && a.shape == b.shape && a.min == b.min && a.max == b.max &&
          a.mean == b.mean && a.has_nan == b.has_nan)
        input.parameter = weight.parameter;
    }
  }
}

void link(Network& network) {
  constexpr std::string_view kBackward = ".backward";
  for (Node& node : network.nodes) {
    if (Node* module = network.find(node.trace().parent)) {
      module->holds_calls = true;
      name_weights(*module, node);
    }
    const std::size_t direction = node.call->id.rfind(kBackward);
    if (direction != std::string::npos && node.trace().name.find("::") == std::string::npos)
      node.forward =
          network.find(std::string(node.call->id).replace(direction, kBackward.size(), ".forward"));
    if (node.forward != nullptr && node.forward->holds_calls) node.holds_calls = true;
  }
}

const Value* first_bad(const std::vector<Value>& values) {
  const auto found = std::ranges::find_if(values, &Value::is_bad);
  return found == values.end() ? nullptr : &*found;
}

}  // namespace

double Value::magnitude() const {
  return std::max(std::abs(summary.min.value_or(0)), std::abs(summary.max.value_or(0)));
}

const Value* Node::bad_input() const { return first_bad(inputs); }
const Value* Node::bad_output() const { return first_bad(outputs); }

const Value* Node::input(std::initializer_list<std::string_view> names) const {
  for (const std::string_view wanted : names) {
    for (const Value& value : inputs) {
      if (value.tensor->name == wanted) return &value;
    }
  }
  return nullptr;
}

std::optional<double> Node::scalar(std::initializer_list<std::string_view> names) const {
  for (const std::string_view wanted : names) {
    const auto found = trace().scalars.find(std::string(wanted));
    if (found == trace().scalars.end()) continue;
    if (const auto* real = std::get_if<double>(&found->second)) return *real;
    if (const auto* whole = std::get_if<Index>(&found->second)) return static_cast<double>(*whole);
  }
  return std::nullopt;
}

Node* Network::find(const std::string& id) const {
  const auto found = by_id.find(id);
  return found == by_id.end() ? nullptr : found->second;
}

Network read_network(const std::vector<const Call*>& calls, ThreadPool& pool, Findings& findings) {
  Network network;
  std::map<std::pair<std::string, std::string>, int> lanes;
  for (const Call* call : calls) {
    if (!call->trace) {
      findings.damaged = true;
      findings.unseen.push_back(call->obstacle ? call->obstacle->message : call->id);
      continue;
    }
    const Lane own = lane_of(*call);
    Node& node = network.nodes.emplace_back();
    node.call = call;
    node.verb = verb_of(*call);
    node.step = call->origin.step.value_or(0);
    node.lane = lanes.try_emplace({own.run, own.name}, lanes.size()).first->second;
    if (lanes.size() > network.lanes.size()) network.lanes.push_back(own);
    std::vector<Node*>& lane = network.lanes[node.lane].nodes;
    if (!lane.empty()) node.previous = lane.back();
    lane.push_back(&node);
    network.by_id.emplace(call->id, &node);
  }
  std::vector<Blindness> blindness(network.nodes.size());
  pool.for_each(std::ssize(blindness), [&](Index i) { blindness[i] = read_values(network.nodes[i]); });
  for (const Blindness& each : blindness) {
    findings.damaged = findings.damaged || each.damaged;
    findings.unseen.insert(findings.unseen.end(), each.unseen.begin(), each.unseen.end());
  }
  for (const Node& node : network.nodes) {
    for (const auto* side : {&node.inputs, &node.outputs}) {
      for (const Value& value : *side)
        ++(value.tensor->source.saved ? findings.from_values : findings.from_statistics);
    }
  }
  link(network);
  order_causally(network);
  return network;
}

std::string specials_of(const Summary& summary) {
  std::vector<std::string> kinds;
  const auto add = [&](bool present, std::optional<Index> count, const char* word) {
    if (present) kinds.push_back(count ? fmt::format("{} {}", *count, word) : word);
  };
  add(summary.has_nan, summary.nans, "NaN");
  add(summary.has_positive_infinity, summary.positive_infinities, "+inf");
  add(summary.has_negative_infinity, summary.negative_infinities, "-inf");
  return join(kinds, kinds.size() == 2 ? " and " : ", ");
}

}  // namespace opcheck::overflow
