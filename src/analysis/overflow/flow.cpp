#include "analysis/overflow/flow.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include "analysis/overflow/roles.hpp"

namespace opcheck::overflow {
namespace {

using Kind = Event::Kind;

bool is_only_negative(const Summary& summary) { return !summary.has_nan && !summary.has_positive_infinity; }

bool same_specials(const Summary& a, const Summary& b) {
  return a.has_nan == b.has_nan && a.has_positive_infinity == b.has_positive_infinity &&
         a.has_negative_infinity == b.has_negative_infinity;
}

/// Equal where one value may be a view of the other.
auto looks_of(const Value& value) {
  const Summary& s = value.summary;
  return std::tuple(value.size(), s.dtype, s.has_nan, s.has_positive_infinity, s.has_negative_infinity, s.max,
                    s.min);
}

using Looks = decltype(looks_of(std::declval<Value>()));

bool is_alike(const Value& a, const Value& b) { return looks_of(a) == looks_of(b); }

/// A figure that is NaN equals nothing.
bool has_looks(const Value& value) { return is_alike(value, value); }

/// Of two events that meet in a call, the one that answers for its result.
Event* graver(Event* a, Event* b) {
  if (a == nullptr || b == nullptr) return a != nullptr ? a : b;
  const auto key = [](const Event* e) { return std::tuple(e->is_deliberate(), !e->is_harmful, e->number); };
  return key(a) <= key(b) ? a : b;
}

std::optional<double> infinite_share(const Value& value) {
  const Summary& summary = value.summary;
  if (!summary.positive_infinities || !summary.negative_infinities) return std::nullopt;
  return static_cast<double>(*summary.positive_infinities + *summary.negative_infinities) /
         static_cast<double>(value.size());
}

/// Whether arithmetic on a masked tensor gave infinities that the mask does not account for.
bool adds_infinities(const Node& node, const Value& output) {
  if ((!is_cast(node) && !is_one_of(node, "add sub mul div exp")) || overflows_mask(node, output))
    return false;
  double share = 0;
  bool may_be_positive = is_one_of(node, "sub") || (is_one_of(node, "mul div") && !(second_number(node) > 0));
  for (const Value& input : node.inputs) {
    if (input.is_bad()) share += infinite_share(input).value_or(1);
    may_be_positive = may_be_positive || input.summary.has_positive_infinity;
  }
  return (output.summary.has_positive_infinity && !may_be_positive) ||
         infinite_share(output).value_or(0) > share * (1 + 1e-12);
}

class Follower {
 public:
  explicit Follower(Network& network) : network_(network), lanes_(network.lanes.size()) {}

  std::deque<Event> run() {
    for (Node* node : network_.order) {
      node->holds_calls ? follow_holder(*node) : follow(*node);
      History& history = lanes_[node->lane];
      if (node->call->backward || node->is_collective()) history.may_have_shared = true;
      done_.insert(node);
    }
    return std::move(events_);
  }

 private:
  struct Sighting {
    const Node* node;
    Value* value;
  };

  struct History {
    std::vector<Sighting> sightings;
    std::map<Looks, Sighting> latest_alike;
    Event* shared =
        nullptr;         ///< The last that reached a gradient or a collective, and so perhaps other ranks
    Sighting sent = {};  ///< The last bad input of a collective
    bool may_have_shared = false;
  };

  Event* begin(Kind kind, const Node& node, const Value& value, bool is_harmful) {
    return &events_.emplace_back(Event{kind, &node, &value, is_harmful, std::ssize(events_)});
  }

  /// The latest that passes `test`, among this step's or, for `any_step`, all that the lane has seen.
  template <class Test>
  const Sighting* latest(const Node& node, bool any_step, Test test) const {
    const std::vector<Sighting>& all = lanes_[node.lane].sightings;
    for (auto it = all.rbegin(); it != all.rend() && (any_step || it->node->step == node.step); ++it) {
      if (test(*it->value)) return &*it;
    }
    return nullptr;
  }

  /// The earlier value that this one is, or most likely comes from.
  Value* source_of(const Node& node, const Value& value) const {
    if (Node* producer = network_.find(value.tensor->producer)) {
      const std::string wanted = "output." + std::to_string(value.tensor->producer_output);
      for (Value& output : producer->outputs) {
        if (output.tensor->name == wanted && output.event != nullptr) return &output;
      }
    }
    const std::map<Looks, Sighting>& seen = lanes_[node.lane].latest_alike;
    const auto alike = has_looks(value) ? seen.find(looks_of(value)) : seen.end();
    if (alike != seen.end() && alike->second.node->step == node.step) return alike->second.value;
    const Sighting* found = nullptr;
    if (looks_like_mask(value)) {
      found = latest(node, false, [](const Value& old) { return old.event->kind == Kind::mask; });
      return found != nullptr ? found->value : nullptr;
    }
    // A view, or a call that was not recorded, lies between.
    found = latest(node, false, [&](const Value& old) {
      if (!old.event->is_deliberate()) return !old.used || old.event->is_harmful;
      const bool fits = old.event->kind == Kind::unwritten || same_specials(old.summary, value.summary);
      return fits && (!old.used || (value.summary.max && old.summary.max == value.summary.max));
    });
    // What has a checksum and is no weight enters the computation from outside, as a batch does.
    if (found == nullptr && (!value.parameter.empty() || !value.tensor->checksum.starts_with("sha256")))
      found = latest(node, true, [](const Value& old) { return old.event->is_harmful; });
    return found != nullptr ? found->value : nullptr;
  }

  /// What another rank may have passed on in an exchange that was not recorded, as DDP's are not by msProbe.
  Event* from_other_ranks(const Node& node) const {
    Event* found = nullptr;
    if (!lanes_[node.lane].may_have_shared) return found;
    for (int lane = 0; lane < std::ssize(lanes_); ++lane) {
      if (is_peer(node, lane)) found = graver(found, lanes_[lane].shared);
    }
    return found;
  }

  [[nodiscard]] bool is_peer(const Node& node, int lane) const {
    const Lane& other = network_.lanes[lane];
    return lane != node.lane && other.rank && other.run == network_.lanes[node.lane].run;
  }

  Event* first_sighting(const Node& node, const Value& input) {
    const Summary& summary = input.summary;
    const bool is_limit = !summary.has_nan && !summary.min && !summary.max && selects(node);
    if (looks_like_mask(input) || is_limit) return begin(Kind::mask, node, input, false);
    if (fills_part_of(node, input)) return begin(Kind::unwritten, node, input, false);
    const bool is_batch = !node.call->backward && input.parameter.empty() && node.previous != nullptr &&
                          node.previous->step != node.step && &input == first_operand(node);
    if (Event* event = is_batch ? nullptr : from_other_ranks(node)) return event;
    // msProbe's backward entry of a batched product holds none of the gradients that it made.
    const Node* before = node.previous;
    if (node.call->backward && before != nullptr && before->forward != nullptr &&
        is_one_of(*before, "linear matmul einsum cross_entropy *attention") &&
        std::ranges::any_of(before->forward->inputs, [&](auto& x) { return x.size() == input.size(); }))
      return begin(Kind::hidden, *before, input, true);
    const bool is_weight = !input.parameter.empty() && !is_only_negative(summary);
    return begin(Kind::seen, node, input, is_weight || node.call->backward);
  }

  void note(const Node& node, Value& value, Event* event, bool is_new) {
    value.event = event;
    if (event->reached.empty() || event->reached.back() != &node) event->reached.push_back(&node);
    History& history = lanes_[node.lane];
    if (is_new) {
      event->values.push_back(&value);
      history.sightings.push_back({&node, &value});
      if (has_looks(value)) history.latest_alike[looks_of(value)] = history.sightings.back();
    }
    if (event->is_deliberate()) return;
    event->reaches_weights = event->reaches_weights || !value.parameter.empty();
    if (!event->is_harmful) return;
    if (node.is_collective()) history.sent = {&node, &value};
    if (node.is_collective() || node.call->backward) history.shared = event;
  }

  Event* follow_inputs(Node& node) {
    // A call whose result is unknown may have done anything with them.
    const bool uses =
        !inspects(node) && (!node.trace().outputs.empty() || sends(node) || is_one_of(node, "setitem"));
    Event* gravest = nullptr;
    for (Value& input : node.inputs) {
      if (input.is_bad() && input.event == nullptr) {
        Value* source = source_of(node, input);
        note(node, input, source != nullptr ? source->event : first_sighting(node, input), source == nullptr);
        input.used = uses;
        if (source != nullptr && uses) source->used = true;
        if (input.event->check == nullptr && is_one_of(node, "*non_finite_check* isinf isfinite"))
          input.event->check = &node;
      }
      gravest = graver(gravest, input.event);
    }
    return gravest;
  }

  Event* follow_partners(const Node& node) {
    Event* gravest = nullptr;
    for (Node* partner : *node.partners) {
      const bool has_arrived = partner->previous == nullptr || done_.contains(partner->previous);
      if (has_arrived) gravest = graver(gravest, follow_inputs(*partner));
    }
    for (int lane = 0; gravest == nullptr && lane < std::ssize(lanes_); ++lane) {
      const Sighting& sent = lanes_[lane].sent;
      if (is_peer(node, lane) && sent.node != nullptr && sent.node->step == node.step)
        gravest = sent.value->event;
    }
    return gravest;
  }

  /// Whether a collective's partners are all there, as far as a dump can tell.
  [[nodiscard]] bool has_all_partners(const Node& node) const {
    int ranks = 1;
    int highest = network_.lanes[node.lane].rank.value_or(0);
    for (int lane = 0; lane < std::ssize(lanes_); ++lane) {
      if (!is_peer(node, lane)) continue;
      ++ranks;
      highest = std::max(highest, network_.lanes[lane].rank.value_or(0));
    }
    return node.partners->size() > 1 && ranks == highest + 1;
  }

  Event* made_from_finite(const Node& node, const Value& output) {
    if (is_one_of(node, "empty* new_empty*")) return begin(Kind::unwritten, node, output, false);
    if (node.is_collective())
      return begin(has_all_partners(node) ? Kind::computed : Kind::arrived, node, output, true);
    if (const std::optional<double> special = written_special(node)) {
      if (std::isnan(*special)) return begin(Kind::written, node, output, false);
      return begin(output.summary.has_nan ? Kind::computed : Kind::mask, node, output, false);
    }
    const bool is_opaque = node.trace().kind == Trace::Kind::module && node.call->op == nullptr;
    if (overflows_mask(node, output) || (is_opaque && looks_like_mask(output)))
      return begin(Kind::mask, node, output, false);
    const bool may_be_masked =
        outside_domain(node) != nullptr || (is_opaque && is_only_negative(output.summary));
    return begin(node.holds_calls ? Kind::hidden : Kind::computed, node, output, !may_be_masked);
  }

  Event* made_from(Event* cause, const Node& node, const Value& output) {
    if (cause == nullptr) return made_from_finite(node, output);
    if (!cause->is_deliberate()) {
      if (cause->kind == Kind::seen && mixes(node)) cause->is_harmful = true;
      return cause;
    }
    const bool makes_nan = output.summary.has_nan && cause->kind == Kind::mask;
    if (!makes_nan && !mixes(node) && node.forward == nullptr) {
      const bool is_new = cause->kind == Kind::mask && adds_infinities(node, output);
      return is_new ? begin(Kind::computed, node, output, true) : cause;
    }
    Event* event = begin(Kind::computed, node, output, is_one_of(node, "*softmax* *attention*"));
    event->mask = cause;
    return event;
  }

  void follow(Node& node) {
    Event* cause = follow_inputs(node);
    if (is_one_of(node, "setitem") && node.outputs.empty()) return follow_assignment(node);
    if (node.bad_output() == nullptr) return;
    if (node.partners != nullptr) cause = graver(cause, follow_partners(node));
    if (node.forward != nullptr) {
      for (const auto* side : {&node.forward->inputs, &node.forward->outputs}) {
        for (const Value& saved : *side) cause = graver(cause, saved.event);
      }
    }
    // Such an entry may repeat what a call inside it made, and an accumulated gradient lists no inputs.
    const bool may_repeat = node.trace().kind == Trace::Kind::module || node.trace().inputs.empty();
    for (Value& output : node.outputs) {
      if (!output.is_bad()) continue;
      if (cause == nullptr && may_repeat) cause = repeated(node, output);
      cause = made_from(cause, node, output);
      note(node, output, cause, true);
      if (node.call->backward) cause->reaches_gradients = true;
    }
  }

  Event* repeated(const Node& node, const Value& output) const {
    const bool lacks_inputs =
        node.trace().inputs.empty() && node.trace().name.find("::") == std::string::npos;
    if (lacks_inputs && !written_special(node) && !is_one_of(node, "*empty*")) {
      const Value* source = source_of(node, output);
      if (source != nullptr && !source->event->is_deliberate()) return source->event;
      return node.call->backward ? from_other_ranks(node) : nullptr;
    }
    const Value* last =
        node.previous != nullptr && !node.trace().inputs.empty() ? node.previous->bad_output() : nullptr;
    return last != nullptr && is_alike(*last, output) ? last->event : nullptr;
  }

  /// msProbe records no result of `x[i] = v`, so one is made up for later inputs to be matched with.
  void follow_assignment(const Node& node) {
    const Value* target = first_operand(node);
    if (target == nullptr) return;
    Value result{target->tensor, target->summary};
    Event* event = target->event != nullptr && target->event->is_deliberate() ? target->event : nullptr;
    const std::optional<double> special = written_special(node);
    if (special) {
      (std::isnan(*special) ? result.summary.has_nan
       : *special > 0       ? result.summary.has_positive_infinity
                            : result.summary.has_negative_infinity) = true;
    } else if (const Value* source = node.input({"input.2"}); source != nullptr && source->is_bad()) {
      result.summary = source->summary;
      event = source->event;
    } else if (event == nullptr) {
      return;
    }
    Value& kept = network_.assigned.emplace_back(result);
    note(node, kept, special ? made_from_finite(node, kept) : event, true);
  }

  /// A module comes after the calls in it, which have already shown its inputs.
  void follow_holder(Node& node) {
    for (Value& output : node.outputs) {
      if (!output.is_bad()) continue;
      if (const Value* source = source_of(node, output)) {
        output.event = source->event;
        continue;
      }
      Event* cause = follow_inputs(node);
      note(node, output, made_from(cause, node, output), true);
      if (node.call->backward) output.event->reaches_gradients = true;
    }
  }

  Network& network_;
  std::vector<History> lanes_;
  std::deque<Event> events_;
  std::unordered_set<const Node*> done_;
};

}  // namespace

std::deque<Event> follow_specials(Network& network) { return Follower(network).run(); }

}  // namespace opcheck::overflow
