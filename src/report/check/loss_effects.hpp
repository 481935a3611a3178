#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "runner/check/packed_report.hpp"

namespace opcheck {

/// How much each group of warnings and failures matters. A group is a list of places among the results.
class LossEffects {
 public:
  using Group = std::span<const std::size_t>;

  /// Groups are listed in ascending order of this.
  using Rank = std::tuple<int, double>;

  explicit LossEffects(const PackedReport& report);

  /// How far the rounding of all the passing calls is likely to move one step's loss.
  [[nodiscard]] std::optional<double> noise() const { return noise_; }

  /// The sum over a step's calls, averaged over the steps and ranks that have any.
  [[nodiscard]] std::optional<double> effect(Group group) const;

  /// The largest among its results.
  [[nodiscard]] double relative_error(Group group) const;

  /// NaN and infinity come first, then effects above the noise, then failures and warnings with no estimate
  /// by their relative error, and last the effects that are lost in the noise.
  [[nodiscard]] Rank rank(Group group) const;

  /// Sorts items by the rank of their groups.
  template <class Item, class GroupOf>
  void sort(std::vector<Item>& items, GroupOf group_of) const {
    std::vector<std::pair<Rank, std::size_t>> order;
    order.reserve(items.size());
    for (const Item& item : items) order.emplace_back(rank(std::invoke(group_of, item)), order.size());
    std::ranges::sort(order);
    std::vector<Item> sorted;
    sorted.reserve(items.size());
    for (const auto& [unused, place] : order) sorted.push_back(std::move(items[place]));
    items = std::move(sorted);
  }

  /// The estimate beside the noise, or the relative error of a gradient. Empty if there is neither.
  [[nodiscard]] std::string sentence(Group group) const;

 private:
  [[nodiscard]] bool is_noise(double effect) const;

  const PackedReport& report_;
  std::optional<double> noise_;
};

/// The line of Python under which an operator computes as the reference does.
std::string override_line(const std::string& op);

}  // namespace opcheck
