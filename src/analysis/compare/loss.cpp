// How much of the difference between the two losses each blamed operator explains.

#include <algorithm>
#include <array>
#include <cmath>

#include "analysis/compare/stages.hpp"

namespace opcheck::compare {
namespace {

/// The one number that a forward call gave, if a gradient came back to it.
bool may_be_loss(const Pair& pair) {
  if (pair.device->backward || pair.device->output_gradients.empty() || pair.outputs.empty()) return false;
  return std::ranges::all_of(std::array{pair.outputs[0].device, pair.outputs[0].golden},
                             [](const TracedTensor* tensor) {
                               const auto& statistics = tensor->source.statistics;
                               return tensor->source.saved && statistics && is_float(statistics->dtype) &&
                                      element_count(statistics->shape) == 1;
                             });
}

}  // namespace

std::optional<LossAccount> account_for_loss(const std::vector<Pair>& pairs) {
  // After the first step the weights differ too, and in any step the ranks have losses of their own.
  const auto first = std::ranges::find_if(
      pairs, [](const Pair& pair) { return pair.device_check.loss_effect || pair.golden_check.loss_effect; });
  if (first == pairs.end()) return std::nullopt;
  const Pair* loss = nullptr;
  for (auto pair = first; pair != pairs.end(); ++pair) {
    if (pair->pass != first->pass) continue;
    if (pair->device->backward && loss != nullptr) break;
    if (may_be_loss(*pair)) loss = &*pair;
  }
  if (loss == nullptr) return std::nullopt;
  LossAccount account{loss};
  double scale = 0;  // Of the quantity that the gradients are of, for each unit of this loss
  const std::optional<Obstacle> obstacle = attempt([&] {
    account.device = static_cast<double>(loss->outputs[0].device->source.load().at(0));
    account.golden = static_cast<double>(loss->outputs[0].golden->source.load().at(0));
    scale = static_cast<double>(loss->device->output_gradients.begin()->second.load().at(0));
  });
  if (obstacle || !std::isnormal(scale) || !std::isfinite(account.device - account.golden))
    return std::nullopt;

  for (const Pair* pair = pairs.data(); pair <= loss; ++pair) {
    const SideCheck &ours = pair->device_check, &theirs = pair->golden_check;
    if (pair->pass != loss->pass || !(ours.loss_effect || theirs.loss_effect)) continue;
    // A fault that both sides have cancels, which shows only if both have an estimate.
    if (ours.is_flagged() != ours.loss_effect.has_value() ||
        theirs.is_flagged() != theirs.loss_effect.has_value())
      continue;
    auto share = std::ranges::find(account.shares, pair->device->op_name, &LossAccount::Share::op);
    if (share == account.shares.end()) share = account.shares.insert(share, {pair->device->op_name});
    share->effect += (ours.loss_effect.value_or(0) - theirs.loss_effect.value_or(0)) / scale;
    ++share->calls;
  }
  std::ranges::stable_sort(account.shares, {},
                           [](const LossAccount::Share& share) { return -std::abs(share.effect); });
  return account.shares.empty() ? std::nullopt : std::optional(std::move(account));
}

double LossAccount::unexplained() const {
  double rest = device - golden;
  for (const Share& share : shares) rest -= share.effect;
  return rest;
}

}  // namespace opcheck::compare
