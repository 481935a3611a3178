#include "analysis/compare/passes.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/call.hpp"
#include "dumps/traits.hpp"

namespace opcheck::compare {
namespace {

/// Where the decoding of a token begins, in a round that also holds the prefill.
std::optional<std::size_t> second_token_in(const Pass& round) {
  std::string first_name;
  std::optional<std::size_t> restart;
  bool prefilled = false;
  std::size_t start = 0;
  for (std::size_t i = 0; i < round.calls.size(); ++i) {
    if (!round.calls[i]->origin.module.empty()) continue;
    const std::string name = lowercase(round.calls[i]->dump_name);
    const GenerationPhase phase = generation_phase(name);
    if (prefilled && name == first_name && phase != GenerationPhase::prefill) restart = start;
    if (prefilled && phase == GenerationPhase::decode) return restart.value_or(start);
    if (first_name.empty()) first_name = name;
    prefilled = prefilled || phase == GenerationPhase::prefill;
    start = i + 1;
  }
  return std::nullopt;
}

/// ATB counts the runs of each graph, so the prefill shares a round with the first decoded token.
std::vector<Pass> as_token_passes(const std::vector<Pass>& rounds) {
  int first_round = -1;
  for (const Pass& round : rounds) {
    if (second_token_in(round)) first_round = std::max(first_round, round.step.value_or(0));
  }
  if (first_round < 0) return rounds;
  std::vector<Pass> tokens;
  for (Pass round : rounds) {
    const int number = round.step.value_or(0) - first_round;
    if (const auto cut = second_token_in(round); cut && number == 0) {
      const auto decoding = round.calls.begin() + static_cast<std::ptrdiff_t>(*cut);
      tokens.push_back({round.process, 0, {round.calls.begin(), decoding}});
      round.calls.erase(round.calls.begin(), decoding);
    }
    round.step = number < 0 ? std::nullopt : std::optional(number + 1);
    tokens.push_back(std::move(round));
  }
  return tokens;
}

using Number = std::optional<int>;
using Steps = std::map<Number, std::vector<const Pass*>>;

std::map<std::string, Steps> by_run_and_step(const std::vector<Pass>& passes) {
  std::map<std::string, Steps> runs;
  for (const Pass& pass : passes) runs[pass.process.run][pass.step].push_back(&pass);
  return runs;
}

std::string listed(const Steps& steps) {
  const auto text = [](Number step) { return step ? std::to_string(*step) : "?"; };
  if (steps.size() == 1) return "step " + text(steps.begin()->first);
  return fmt::format("steps {} to {}", text(steps.begin()->first), text(steps.rbegin()->first));
}

void pair_ranks(const std::vector<const Pass*>& device, std::vector<const Pass*> golden,
                std::vector<PassTwins>& twins, std::set<std::string>& notes) {
  const std::size_t known = twins.size();
  for (const Pass* ours : device) {
    const auto same = std::ranges::find_if(golden, [&](const Pass* theirs) {
      return theirs->process.rank.value_or(0) == ours->process.rank.value_or(0);
    });
    if (same == golden.end()) continue;
    twins.push_back({ours, *same});
    golden.erase(same);
  }
  if (twins.size() > known) return;
  for (std::size_t i = 0; i < std::min(device.size(), golden.size()); ++i) {
    twins.push_back({device[i], golden[i]});
    notes.insert(fmt::format("rank {} was paired with the golden rank {}",
                             device[i]->process.rank.value_or(0), golden[i]->process.rank.value_or(0)));
  }
}

void pair_steps(const Steps& device, const Steps& golden, std::vector<PassTwins>& twins,
                std::set<std::string>& notes) {
  const std::size_t known = twins.size();
  for (const auto& [step, passes] : device) {
    if (golden.contains(step)) pair_ranks(passes, golden.at(step), twins, notes);
  }
  if (twins.size() > known) return;
  if (device.size() != golden.size()) {
    reject("--input has {} and --golden has {}, so none belong together. Name one step's folder on each side",
           listed(device), listed(golden));
  }
  if (device.begin()->first && golden.begin()->first)
    notes.insert(fmt::format("{} went with the golden {}, in order", listed(device), listed(golden)));
  auto theirs = golden.begin();
  for (const auto& [step, passes] : device) pair_ranks(passes, (theirs++)->second, twins, notes);
}

}  // namespace

std::string Pass::label() const {
  std::vector<std::string> parts;
  if (step) parts.push_back(fmt::format("step {}", *step));
  if (process.rank || !process.folder.empty())
    parts.push_back(process.rank ? fmt::format("rank {}", *process.rank) : process.folder);
  return parts.empty() ? "all calls" : join(parts, ", ");
}

bool is_atb(const Call& call) {
  const auto is_atb_tensor = [](const TracedTensor& tensor) {
    return tensor.name.starts_with("intensor") || tensor.name.starts_with("outtensor");
  };
  return call.is_traced && (std::ranges::any_of(call.traced_inputs, is_atb_tensor) ||
                            std::ranges::any_of(call.traced_outputs, is_atb_tensor));
}

std::vector<Pass> passes_of(const std::vector<const Call*>& calls, bool as_tokens) {
  std::vector<Pass> passes;
  std::map<std::pair<ProcessId, Number>, std::size_t> positions;
  for (const Call* call : calls) {
    Pass place{process_of(*call), call->origin.step, {}};
    const auto [found, is_new] = positions.try_emplace({place.process, place.step}, passes.size());
    if (is_new) passes.push_back(std::move(place));
    passes[found->second].calls.push_back(call);
  }
  return as_tokens ? as_token_passes(passes) : passes;
}

std::vector<PassTwins> pair_passes(const std::vector<Pass>& device, const std::vector<Pass>& golden,
                                   std::vector<std::string>& notes) {
  const auto ours = by_run_and_step(device), theirs = by_run_and_step(golden);
  std::vector<PassTwins> twins;
  std::set<std::string> remarks;
  if (ours.size() == 1 && theirs.size() == 1) {
    pair_steps(ours.begin()->second, theirs.begin()->second, twins, remarks);
  } else {
    for (const auto& [run, steps] : ours) {
      if (theirs.contains(run)) pair_steps(steps, theirs.at(run), twins, remarks);
    }
  }
  if (twins.empty()) {
    const auto& several = ours.size() > 1 ? ours : theirs;
    reject("{} is at the wrong level: it holds {} dumps, such as '{}' and '{}'. Name the folder of one",
           ours.size() > 1 ? "--input" : "--golden", several.size(), several.begin()->first,
           several.rbegin()->first);
  }
  notes.insert(notes.end(), remarks.begin(), remarks.end());
  return twins;
}

}  // namespace opcheck::compare
