// Merges the ranks' calls by Lamport's clocks: a collective comes after all that its partners did before it.

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "analysis/overflow/network.hpp"
#include "analysis/overflow/roles.hpp"

namespace opcheck::overflow {
namespace {

/// Equal for collectives that can be partners. The Nth call on a channel is paired with the Nth of each other
/// rank.
std::string channel_of(const CallNode& node, const Process& process) {
  const double own = process.rank.value_or(0);
  const auto between = [](double from, double to) { return std::to_string(from) + ">" + std::to_string(to); };
  if (node.has(Trait::sends)) return between(own, node.scalar({"dst", "input.dst", "input.1"}).value_or(-1));
  if (node.has(Trait::receives))
    return between(node.scalar({"src", "input.src", "input.1"}).value_or(-1), own);
  std::string channel = plain_name(*node.call);
  for (const char* key : {"process_group", "group_name"}) {
    if (const auto group = node.call->scalars.find(key); group != node.call->scalars.end())
      channel += opcheck::to_string(group->second);
  }
  return channel;
}

void pair_collectives(Network& network) {
  std::map<std::tuple<std::string, int, std::string, int>, std::vector<CallNode*>*> exchanges;
  for (const Process& process : network.processes) {
    std::map<std::pair<int, std::string>, int> counts;
    for (CallNode* node : process.nodes) {
      if (!node->is_collective()) continue;
      const std::string channel = channel_of(*node, process);
      auto& exchange = exchanges[{process.run, node->step, channel, counts[{node->step, channel}]++}];
      if (exchange == nullptr) exchange = &network.exchanges.emplace_back();
      exchange->push_back(node);
      node->partners = exchange;
    }
  }
}

class Scheduler {
 public:
  explicit Scheduler(Network& network) : network_(network), next_(network.processes.size()) {}

  void run() {
    for (int process = 0; process < std::ssize(next_); ++process) arrive(process, 0);
    while (!ready_.empty() || !waiting_.empty()) {
      // A rank whose partner never comes goes on once no other can, within its step.
      const bool is_stuck =
          ready_.empty() || (!waiting_.empty() && waiting_.begin()->step < ready_.begin()->step);
      std::set<Turn>& queue = is_stuck ? waiting_ : ready_;
      const Turn turn = queue.extract(queue.begin()).value();
      network_.order.push_back(network_.processes[turn.process].nodes[next_[turn.process]++]);
      const bool same_step = head(turn.process) != nullptr && head(turn.process)->step == turn.step;
      arrive(turn.process, same_step ? turn.time + 1 : 0);
    }
  }

 private:
  struct Turn {
    int step;
    Index time;
    int process;

    auto operator<=>(const Turn&) const = default;
  };

  [[nodiscard]] const CallNode* head(int process) const {
    const std::vector<CallNode*>& nodes = network_.processes[process].nodes;
    return next_[process] < nodes.size() ? nodes[next_[process]] : nullptr;
  }

  /// It got bad values that none of its partners had, so the pairing may be wrong. Their sender goes first.
  static bool is_unexplained(const CallNode& node) {
    return node.bad_output() != nullptr &&
           std::ranges::none_of(*node.partners, [](const CallNode* other) { return other->bad_input(); });
  }

  void arrive(int process, Index time) {
    const CallNode* node = head(process);
    if (node == nullptr) return;
    const Turn turn{node->step, time, process};
    (node->partners == nullptr || node->has(Trait::sends) ? ready_ : waiting_).insert(turn);
    if (node->partners == nullptr) return;
    std::vector<Turn>& arrived = arrivals_[node->partners];
    arrived.push_back(turn);
    if (arrived.size() < node->partners->size() || is_unexplained(*node)) return;
    const Index latest = std::ranges::max(arrived, {}, &Turn::time).time;
    for (const Turn& each : arrived) {
      if (waiting_.erase(each) != 0) ready_.insert({each.step, latest + 1, each.process});
    }
  }

  Network& network_;
  std::vector<std::size_t> next_;
  std::set<Turn> ready_;
  std::set<Turn> waiting_;
  std::map<const std::vector<CallNode*>*, std::vector<Turn>> arrivals_;
};

}  // namespace

void order_causally(Network& network) {
  pair_collectives(network);
  Scheduler(network).run();
}

}  // namespace opcheck::overflow
