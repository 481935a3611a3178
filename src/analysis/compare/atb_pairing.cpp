// ATB's graphs against PyTorch's modules. Each tensor gets a layer and a role. Among those that share both,
// the values say which are twins, so neither fused projections nor the order of the calls matter.

#include <algorithm>
#include <map>
#include <set>

#include "analysis/compare/difference.hpp"
#include "analysis/compare/pairing.hpp"
#include "base/text.hpp"
#include "runner/filters.hpp"

namespace opcheck::compare {
namespace {

struct Candidate {
  const Call* call;
  const TracedTensor* tensor;
  bool whole;  ///< The call does all that its twin does, so its inputs are comparable too
};

/// By layer, which is -1 outside all, and role.
using Groups = std::map<std::pair<int, std::string>, std::vector<Candidate>>;

void add(Groups& groups, int layer, const std::string& role, const Call& call, std::size_t output,
         bool whole) {
  if (!role.empty() && output < call.traced_outputs.size())
    groups[{layer, role}].push_back({&call, &call.traced_outputs[output], whole});
}

std::string mapped_role(std::size_t rule) { return std::to_string(rule); }

Groups atb_groups(const Pass& pass, const Mapping& mapping) {
  Groups groups;
  std::map<std::string, int> layers;
  const Call* previous = nullptr;
  for (const Call* call : pass.calls) {
    // A graph's children come before it, and their paths hold its folder's name.
    std::vector<std::string> graphs = split(call->origin.module, '.');
    if (is_module(*call)) graphs.push_back(entry_name(call->id));
    const auto outermost = std::ranges::find_if(graphs, names_transformer_layer);
    const int layer =
        outermost == graphs.end() ? -1 : layers.try_emplace(*outermost, layers.size()).first->second;
    const bool is_layer = is_module(*call) && outermost == graphs.end() - 1;
    add(groups, layer, is_layer ? "layer" : transformer_part(call->dump_name, is_module(*call)), *call, 0,
        true);
    const Traits traits = is_module(*call) ? Traits() : traits_of(*call);
    if (traits.has(Trait::splits)) {
      for (std::size_t i = 0; i < call->traced_outputs.size(); ++i)
        add(groups, layer, "linear", *call, i, false);
    } else if (traits.has(Trait::add)) {  // It may add the bias of a product that has none
      if (previous != nullptr && names_linear_layer(previous->dump_name) &&
          previous->traced_inputs.size() == 2)
        add(groups, layer, "linear", *call, 0, false);
    } else if (traits.has(Trait::multiply)) {
      add(groups, layer, "gated", *call, 0, false);
    } else if (layer < 0 && traits.has(Trait::product)) {
      add(groups, layer, "head", *call, 0, false);
    } else if (layer < 0 && traits.has(Trait::gathers) && !traits.has(Trait::guessed) &&
               !names_part_of_head(call->origin.module)) {
      add(groups, layer, "embedding", *call, 0, true);
    }
    for (std::size_t rule = 0; rule < mapping.operators.size(); ++rule) {
      const Mapping::Type& type = mapping.operators[rule].first;
      if (type.names(*call))
        add(groups, layer, mapped_role(rule), *call, type.output.value_or(0), !type.output);
    }
    previous = call;
  }
  return groups;
}

Groups module_groups(const Pass& pass, const Mapping& mapping) {
  std::set<std::string> containers;
  for (const Call* call : pass.calls) {
    const std::string& path = call->origin.module;
    if (is_module(*call) && path.find('.') != std::string::npos)
      containers.insert(path.substr(0, path.rfind('.')));
  }
  Groups groups;
  for (const Call* call : pass.calls) {
    const std::vector<std::string> names = split(call->origin.module, '.');
    if (!is_module(*call) || call->backward || names.empty()) continue;
    const auto number =
        std::ranges::find_if(names, [](const auto& name) { return parse_integer(name).has_value(); });
    const int layer = number == names.end() ? -1 : static_cast<int>(parse_integer(*number).value_or(0));
    const std::string words = names.back() + " " + call->dump_name;
    const bool has_children =
        containers.contains(call->origin.module) || transformer_part(words, false).empty();
    add(groups, layer, number == names.end() - 1 ? "layer" : transformer_part(words, has_children), *call, 0,
        true);
    if (names_down_projection(names.back()) && !call->traced_inputs.empty())
      groups[{layer, "gated"}].push_back({call, call->traced_inputs.data(), false});
    for (std::size_t rule = 0; rule < mapping.operators.size(); ++rule) {
      for (const Mapping::Type& type : mapping.operators[rule].second) {
        if (type.names(*call))
          add(groups, layer, mapped_role(rule), *call, type.output.value_or(0), !type.output);
      }
    }
  }
  return groups;
}

/// The closest first. What is left goes by order, if both sides have equally many.
std::vector<std::pair<std::size_t, std::size_t>> twins_among(const std::vector<Candidate>& ours,
                                                             const std::vector<Candidate>& theirs,
                                                             Layout layout) {
  constexpr double kRelated = 0.5;
  std::vector<std::tuple<double, std::size_t, std::size_t>> offers;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    for (std::size_t j = 0; j < theirs.size(); ++j) {
      const TracedTensor &a = *ours[i].tensor, &b = *theirs[j].tensor;
      if (layout != Layout::last_position && listed_size(a) != listed_size(b)) continue;
      Difference difference;
      if (ours.size() + theirs.size() > 2) (void)attempt([&] { difference = difference_of(a, b, layout); });
      // Statistics of unrelated tensors are often within a few percent.
      const double limit = difference.metrics ? kRelated : kRelated / 50;
      if (difference.is_known() && difference.distance < limit) {
        offers.emplace_back(difference.distance, i, j);
      } else if (i == j && ours.size() == theirs.size()) {
        offers.emplace_back(kRelated, i, j);
      }
    }
  }
  std::ranges::sort(offers);
  std::vector<std::pair<std::size_t, std::size_t>> taken;
  for (const auto& [distance, i, j] : offers) {
    const auto clashes = [i = i, j = j](const auto& pair) { return pair.first == i || pair.second == j; };
    if (std::ranges::none_of(taken, clashes)) taken.emplace_back(i, j);
  }
  return taken;
}

}  // namespace

std::vector<Twins> pair_atb_with_modules(const Pass& device, const Pass& golden, const Mapping& mapping) {
  const bool device_is_atb =
      std::ranges::any_of(device.calls, [](const Call* call) { return is_atb(*call); });
  const Groups ours = (device_is_atb ? atb_groups : module_groups)(device, mapping);
  const Groups theirs = (device_is_atb ? module_groups : atb_groups)(golden, mapping);
  std::vector<Twins> twins;
  std::set<const TracedTensor*> used;  // The mapping's roles are numbers, so they come first
  for (const auto& [place, candidates] : ours) {
    const auto others = theirs.find(place);
    if (others == theirs.end()) continue;
    const bool is_head = place.second == "head";
    for (const auto& [i, j] :
         twins_among(candidates, others->second, is_head ? Layout::last_position : Layout::unknown)) {
      const Candidate &a = candidates[i], &b = others->second[j];
      if (!used.insert(a.tensor).second) continue;
      const bool whole = a.whole && b.whole && !is_head;
      twins.push_back({a.call, b.call, whole ? nullptr : a.tensor, whole ? nullptr : b.tensor, is_head});
    }
  }
  std::ranges::sort(twins, {}, [](const Twins& t) { return std::pair(t.device, t.device_part); });
  return twins;
}

}  // namespace opcheck::compare
