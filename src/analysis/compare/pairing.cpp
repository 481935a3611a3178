#include "analysis/compare/pairing.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "analysis/compare/alignment.hpp"
#include "analysis/compare/difference.hpp"
#include "base/text.hpp"
#include "base/transformed.hpp"
#include "runner/filters.hpp"

namespace opcheck::compare {
namespace {

using Hash = std::uint64_t;

Hash hash_or_zero(std::string_view text) { return text.empty() ? 0 : stable_hash(text); }
Hash combined(Hash a, Hash b) { return (a ^ b) * 0x9e3779b97f4a7c15 + (a >> 29); }

/// All that pairing asks of a call, in a form that is quick to compare.
struct Profile {
  const Call* call = nullptr;
  Hash work = 0;
  Hash spelling = 0;
  Hash module = 0;
  Hash shapes = 0;
  Hash code = 0;
  Index size = -1;  ///< Of the first output
  double norm = 0;  ///< The same
  int token = -1;
  bool whole_module = false;
  bool module_is_shared = false;  ///< The other run has that path too
  bool mapped = false;
  bool cast = false;
  bool product = false;

  [[nodiscard]] Hash key() const {
    const Hash kind = whole_module ? call->traced_inputs.empty() : work;
    return combined(combined(combined(kind, module), combined(size, token)), call->backward);
  }
};

/// Equal for calls that compute the same, however their tools spell them.
std::string work_of(const Call& call) {
  if (is_product(call)) return "product";
  const bool is_unbound_kernel = call.has_namespace() && call.op_name == call.dump_name;
  std::string name = is_unbound_kernel ? plain_name(call) : lowercase(call.op_name);
  std::erase(name, '_');
  return name;
}

/// A module that is one operator stands for it, if the other run has no modules.
std::vector<Profile> profiles_of(const Pass& pass, const Pass& other, const Mapping& mapping,
                                 bool is_device) {
  const bool has_twin_modules = std::ranges::any_of(other.calls, [](const Call* c) { return is_module(*c); });
  std::unordered_set<std::string_view> parents;
  for (const Call* call : pass.calls) parents.insert(call->parent);
  std::vector<Profile> profiles;
  for (const Call* call : pass.calls) {
    const std::string module = plain_module(*call);
    Profile& profile = profiles.emplace_back();
    profile.call = call;
    profile.work = stable_hash(work_of(*call));
    profile.spelling = stable_hash(call->dump_name);
    profile.module = hash_or_zero(is_device ? mapping.golden_module(module) : module);
    profile.code = call->origin.source ? hash_or_zero(call->origin.source->code) : 0;
    profile.token = call->token.value_or(-1);
    profile.cast = is_cast(*call);
    profile.product = is_product(*call);
    profile.whole_module =
        is_module(*call) && (has_twin_modules || call->op == nullptr || parents.contains(call->id));
    // ATB gives a graph the path of the one around it.
    if (profile.whole_module && is_atb(*call)) profile.module = combined(profile.module, profile.work);
    for (const auto* side : {&call->traced_inputs, &call->traced_outputs}) {
      for (const TracedTensor& tensor : *side) profile.shapes = combined(profile.shapes, listed_size(tensor));
    }
    if (call->traced_outputs.empty() || !call->traced_outputs[0].source.statistics) continue;
    profile.size = listed_size(call->traced_outputs[0]);
    profile.norm = call->traced_outputs[0].source.statistics->norm.value_or(0);
  }
  return profiles;
}

/// Gives the device's calls the profile of the golden ones that the mapping names.
void map_operators(const Mapping& mapping, std::vector<Profile>& device, const std::vector<Profile>& golden) {
  for (const auto& rule : mapping.operators) {
    const auto target = std::ranges::find_if(golden, [&](const Profile& profile) {
      return std::ranges::any_of(rule.second, [&](const auto& type) { return type.names(*profile.call); });
    });
    if (target == golden.end()) continue;
    for (Profile& profile : device) {
      if (!rule.first.names(*profile.call)) continue;
      profile.work = target->work;
      profile.whole_module = target->whole_module;
      profile.mapped = true;
    }
  }
}

/// Paths and tokens tell calls apart only as far as both runs have them.
void keep_shared_keys(std::vector<Profile>& ours, const std::vector<Profile>& theirs) {
  std::unordered_set<Hash> modules;
  for (const Profile& profile : theirs) modules.insert(profile.module);
  for (Profile& profile : ours)
    profile.module_is_shared = profile.module != 0 && modules.contains(profile.module);
  const auto has_one_token = [](const std::vector<Profile>& profiles) {
    return std::ranges::adjacent_find(profiles, std::not_equal_to(), &Profile::token) == profiles.end();
  };
  if (has_one_token(ours) || has_one_token(theirs)) {
    for (Profile& profile : ours) profile.token = -1;
  }
}

/// Tools record different things under one name: a product with or without its bias, or, going backward,
/// a gradient itself or the steps that make it.
bool do_the_same(const Profile& a, const Profile& b) {
  if (a.spelling == b.spelling || a.mapped) return true;
  const auto is_gradient = [](const Call& call) {
    return call.op != nullptr && !call.op->forward.empty() && !call.obstacle;
  };
  if (a.call->backward && a.product) return false;
  if (a.call->backward) return is_gradient(*a.call) && is_gradient(*b.call);
  return !a.product || a.call->traced_inputs.size() == b.call->traced_inputs.size();
}

int affinity(const Profile& a, const Profile& b) {
  if (a.whole_module != b.whole_module || (a.work != b.work && !a.whole_module)) return 0;
  if (a.call->backward != b.call->backward || (a.token != b.token && a.token >= 0 && b.token >= 0)) return 0;
  const bool same_module = a.module == b.module && a.module != 0;
  const bool same_code = a.code == b.code && a.code != 0;
  if (!same_module && a.module != 0 && b.module != 0 && (a.module_is_shared || b.module_is_shared)) return 0;
  if (a.whole_module) {
    if (a.work != b.work && !same_module) return 0;
    if (a.call->traced_inputs.empty() != b.call->traced_inputs.empty() && a.call->backward) return 0;
  } else if (!do_the_same(a, b) || (a.cast && a.code != b.code)) {
    return 0;
  }
  // Twins whose sizes differ are a finding, so they are worth pairing where little else is in doubt.
  if (a.size != b.size)
    return a.spelling == b.spelling && !a.cast && (a.whole_module ? same_module : same_code) ? 6 : 0;
  const double gap = a.norm > 0 && b.norm > 0 ? std::abs(a.norm - b.norm) / b.norm : HUGE_VAL;
  return 16 + 8 * same_module + 4 * (a.shapes == b.shapes) + 2 * same_code + (gap < 1e-5) + 2 * (gap < 1e-2);
}

/// Takes the calls that the mapping pairs by name out of both lists.
std::vector<Twins> take_named(const Mapping& mapping, std::vector<Profile>& device,
                              std::vector<Profile>& golden) {
  std::vector<Twins> twins;
  const auto find = [](std::vector<Profile>& profiles, const std::string& id) {
    return std::ranges::find_if(profiles, [&](const Profile& p) { return matches_id(id, p.call->id); });
  };
  for (const auto& [device_id, golden_id] : mapping.calls) {
    const auto ours = find(device, device_id), theirs = find(golden, golden_id);
    if (ours == device.end() || theirs == golden.end()) continue;
    twins.push_back({ours->call, theirs->call});
    device.erase(ours);
    golden.erase(theirs);
  }
  return twins;
}

/// Calls that ran in another order, where their module leaves no doubt.
void match_reordered(const std::vector<Profile>& device, const std::vector<Profile>& golden,
                     std::vector<Match>& matches) {
  std::vector<bool> ours(device.size()), theirs(golden.size());
  for (const auto& [i, j] : matches) ours[i] = theirs[j] = true;
  std::unordered_map<Hash, std::array<std::vector<std::size_t>, 2>> unmatched;
  for (std::size_t i = 0; i < device.size(); ++i) {
    if (!ours[i] && device[i].module_is_shared) unmatched[device[i].key()][0].push_back(i);
  }
  for (std::size_t j = 0; j < golden.size(); ++j) {
    if (!theirs[j]) unmatched[golden[j].key()][1].push_back(j);
  }
  for (const auto& [key, sides] : unmatched) {
    for (std::size_t k = 0; k < sides[0].size() && sides[0].size() == sides[1].size(); ++k) {
      if (affinity(device[sides[0][k]], golden[sides[1][k]]) > 0)
        matches.emplace_back(sides[0][k], sides[1][k]);
    }
  }
}

}  // namespace

std::vector<Twins> pair_calls(const Pass& device, const Pass& golden, const Mapping& mapping) {
  std::vector<Profile> ours = profiles_of(device, golden, mapping, true);
  std::vector<Profile> theirs = profiles_of(golden, device, mapping, false);
  std::vector<Twins> twins = take_named(mapping, ours, theirs);
  map_operators(mapping, ours, theirs);
  keep_shared_keys(ours, theirs);
  keep_shared_keys(theirs, ours);
  const auto keys = [](const std::vector<Profile>& profiles, bool with_values) {
    return transformed(profiles, [&](Profile profile) {
      if (!profile.module_is_shared) profile.module = 0;
      return with_values ? combined(profile.key(), std::bit_cast<Hash>(profile.norm)) : profile.key();
    });
  };
  std::vector<Match> matches = align(
      keys(ours, false), keys(theirs, false),
      [&](std::size_t i, std::size_t j) { return affinity(ours[i], theirs[j]); }, keys(ours, true),
      keys(theirs, true));
  match_reordered(ours, theirs, matches);
  for (const auto& [i, j] : matches) twins.push_back({ours[i].call, theirs[j].call});
  unpair_regrouped_sums(device, golden, twins);
  std::ranges::sort(twins, {}, &Twins::device);
  return twins;
}

std::string plain_module(const Call& call) {
  std::vector<std::string> names = split(call.origin.module, '.');
  if (!names.empty() && names[0] == "root") names.erase(names.begin());
  std::erase_if(names, [](const std::string& name) {
    return name == "module" || name == "_orig_mod" || name.ends_with("_wrapped_module");
  });
  // The number in front of an ATB graph's name is its position, which an extra operation shifts.
  if (is_atb(call)) {
    for (std::string& name : names) name.erase(0, name.find('_') + 1);
  }
  return join(names, ".");
}

bool mentions(std::string_view text, std::initializer_list<std::string_view> parts) {
  const std::string lower = lowercase(text);
  return std::ranges::any_of(parts,
                             [&](std::string_view part) { return lower.find(part) != std::string::npos; });
}

}  // namespace opcheck::compare
