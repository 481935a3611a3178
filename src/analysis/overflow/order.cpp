// Merges the ranks' calls by Lamport's clocks: a collective comes after all that its partners did before it.

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "analysis/overflow/network.hpp"
#include "analysis/overflow/roles.hpp"

namespace opcheck::overflow {
namespace {

/// Equal for the calls that may meet. The Nth of each rank do.
std::string channel_of(const Node& node, const Lane& lane) {
  const double own = lane.rank.value_or(0);
  const auto between = [](double from, double to) { return std::to_string(from) + ">" + std::to_string(to); };
  if (sends(node)) return between(own, node.scalar({"dst", "input.dst", "input.1"}).value_or(-1));
  if (receives(node)) return between(node.scalar({"src", "input.src", "input.1"}).value_or(-1), own);
  std::string channel = node.verb;
  for (const char* key : {"process_group", "group_name"}) {
    if (const auto group = node.trace().scalars.find(key); group != node.trace().scalars.end())
      channel += opcheck::to_string(group->second);
  }
  return channel;
}

void pair_collectives(Network& network) {
  std::map<std::tuple<std::string, int, std::string, int>, std::vector<Node*>*> exchanges;
  for (const Lane& lane : network.lanes) {
    std::map<std::pair<int, std::string>, int> counts;
    for (Node* node : lane.nodes) {
      if (!node->is_collective()) continue;
      const std::string channel = channel_of(*node, lane);
      auto& exchange = exchanges[{lane.run, node->step, channel, counts[{node->step, channel}]++}];
      if (exchange == nullptr) exchange = &network.exchanges.emplace_back();
      exchange->push_back(node);
      node->partners = exchange;
    }
  }
}

class Scheduler {
 public:
  explicit Scheduler(Network& network) : network_(network), next_(network.lanes.size()) {}

  void run() {
    for (int lane = 0; lane < std::ssize(next_); ++lane) arrive(lane, 0);
    while (!ready_.empty() || !waiting_.empty()) {
      // A rank whose partner never comes goes on once no other can, within its step.
      const bool is_stuck =
          ready_.empty() || (!waiting_.empty() && waiting_.begin()->step < ready_.begin()->step);
      std::set<Turn>& queue = is_stuck ? waiting_ : ready_;
      const Turn turn = queue.extract(queue.begin()).value();
      network_.order.push_back(network_.lanes[turn.lane].nodes[next_[turn.lane]++]);
      const bool same_step = head(turn.lane) != nullptr && head(turn.lane)->step == turn.step;
      arrive(turn.lane, same_step ? turn.time + 1 : 0);
    }
  }

 private:
  struct Turn {
    int step;
    Index time;
    int lane;

    auto operator<=>(const Turn&) const = default;
  };

  [[nodiscard]] const Node* head(int lane) const {
    const std::vector<Node*>& nodes = network_.lanes[lane].nodes;
    return next_[lane] < nodes.size() ? nodes[next_[lane]] : nullptr;
  }

  /// It got bad values that none of its partners had, so the pairing may be wrong. Their sender goes first.
  static bool is_unexplained(const Node& node) {
    return node.bad_output() != nullptr &&
           std::ranges::none_of(*node.partners, [](const Node* other) { return other->bad_input(); });
  }

  void arrive(int lane, Index time) {
    const Node* node = head(lane);
    if (node == nullptr) return;
    const Turn turn{node->step, time, lane};
    (node->partners == nullptr || sends(*node) ? ready_ : waiting_).insert(turn);
    if (node->partners == nullptr) return;
    std::vector<Turn>& arrived = arrivals_[node->partners];
    arrived.push_back(turn);
    if (arrived.size() < node->partners->size() || is_unexplained(*node)) return;
    const Index latest = std::ranges::max(arrived, {}, &Turn::time).time;
    for (const Turn& each : arrived) {
      if (waiting_.erase(each) != 0) ready_.insert({each.step, latest + 1, each.lane});
    }
  }

  Network& network_;
  std::vector<std::size_t> next_;
  std::set<Turn> ready_;
  std::set<Turn> waiting_;
  std::map<const std::vector<Node*>*, std::vector<Turn>> arrivals_;
};

}  // namespace

void order_causally(Network& network) {
  pair_collectives(network);
  Scheduler(network).run();
}

}  // namespace opcheck::overflow
