// As in a patience diff, keys that are equally frequent on both sides cut the sequences into short pieces.
// Each piece is then solved exactly, by dynamic programming.
//
// Cuts can mislead: where both sides lack a few uses of a key, the counts may agree by chance, and each use
// is then set against that of another layer or token. So cuts stand only if they gain more than going
// without.

#include "analysis/compare/alignment.hpp"

#include <algorithm>
#include <unordered_map>

namespace opcheck::compare {
namespace {

constexpr std::size_t kWindow = 256;
constexpr std::size_t kShortestPiece = 32;
constexpr int kDeepest = 6;

using Keys = std::span<const std::uint64_t>;

class Aligner {
 public:
  Aligner(Keys first, Keys second, const Affinity& affinity)
      : first_(first), second_(second), affinity_(affinity) {}

  /// Aligns what lies from `from` up to `to`.
  void solve(Match from, Match to, int depth) {
    const auto ours = first_.subspan(from.first, to.first - from.first);
    const auto theirs = second_.subspan(from.second, to.second - from.second);
    if (std::ranges::equal(ours, theirs)) {
      for (; from != to; ++from.first, ++from.second) {
        if (affinity_(from.first, from.second) > 0) matches.push_back(from);
      }
      return;
    }
    if (std::max(ours.size(), theirs.size()) <= kWindow || depth == kDeepest) return slide(from, to);
    const std::size_t known = matches.size();
    if (!cut_at(anchors(first_, second_, from, to), from, to, depth)) return slide(from, to);
    if (matches.size() - known < std::min(ours.size(), theirs.size()))
      try_instead(known, [&] { slide(from, to); });
  }

  /// Solves the pieces between anchors. False if those cut nothing off.
  bool cut_at(const std::vector<Match>& candidates, Match from, Match to, int depth) {
    const Match start = from;
    for (const Match& anchor : longest_chain(candidates)) {
      if (std::max(anchor.first - from.first, anchor.second - from.second) < kShortestPiece) continue;
      solve(from, anchor, depth + 1);
      from = anchor;
    }
    if (from != start) solve(from, to, depth + 1);
    return from != start;
  }

  /// Replaces the matches after the first `known` by those that `add` makes, if these gain more.
  void try_instead(std::size_t known, const std::function<void()>& add) {
    const auto middle = std::ssize(matches);
    add();
    const auto first = matches.begin() + static_cast<std::ptrdiff_t>(known),
               second = matches.begin() + middle;
    if (gain_of({second, matches.end()}) > gain_of({first, second})) {
      matches.erase(first, second);
    } else {
      matches.erase(second, matches.end());
    }
  }

  /// The k-th use of a key with its k-th use on the other side, in the order of the first sequence.
  static std::vector<Match> anchors(Keys first, Keys second, Match from, Match to) {
    struct Uses {
      std::size_t ours = 0;
      std::size_t taken = 0;
      std::vector<std::size_t> theirs;
    };
    std::unordered_map<std::uint64_t, Uses> uses;
    for (std::size_t i = from.first; i < to.first; ++i) ++uses[first[i]].ours;
    for (std::size_t j = from.second; j < to.second; ++j) uses[second[j]].theirs.push_back(j);
    std::vector<Match> found;
    for (std::size_t i = from.first; i < to.first; ++i) {
      Uses& key = uses[first[i]];
      if (key.ours == key.theirs.size()) found.emplace_back(i, key.theirs[key.taken++]);
    }
    return found;
  }

  std::vector<Match> matches;

 private:
  [[nodiscard]] std::int64_t gain_of(std::span<const Match> some) const {
    std::int64_t gain = 0;
    for (const auto& [i, j] : some) gain += affinity_(i, j);
    return gain;
  }

  static std::vector<Match> longest_chain(const std::vector<Match>& candidates) {
    std::vector<std::size_t> ends;  // For each length, the chain that ends earliest
    std::vector<std::size_t> before(candidates.size());
    for (std::size_t k = 0; k < candidates.size(); ++k) {
      const auto place = std::ranges::lower_bound(ends, candidates[k].second, {},
                                                  [&](std::size_t end) { return candidates[end].second; });
      if (place != ends.begin()) before[k] = *(place - 1);
      (place == ends.end() ? ends.emplace_back() : *place) = k;
    }
    std::vector<Match> chain(ends.size());
    for (std::size_t length = ends.size(), k = ends.empty() ? 0 : ends.back(); length > 0; k = before[k])
      chain[--length] = candidates[k];
    return chain;
  }

  /// Solves one window at a time, and trusts only the first half of each.
  void slide(Match from, Match to) {
    while (from.first < to.first && from.second < to.second) {
      const Match end{std::min(from.first + kWindow, to.first), std::min(from.second + kWindow, to.second)};
      const Match start = from;
      for (const Match& match : best_path(from, end)) {
        const std::size_t reach = std::max(match.first - start.first, match.second - start.second);
        if (end != to && from != start && reach > kWindow / 2) break;
        matches.push_back(match);
        from = {match.first + 1, match.second + 1};
      }
      if (end == to) return;
      if (from != start) continue;
      std::size_t& longer = to.first - from.first > to.second - from.second ? from.first : from.second;
      longer += kWindow / 2;
    }
  }

  std::vector<Match> best_path(Match from, Match to) {
    const std::size_t rows = to.first - from.first, columns = to.second - from.second;
    totals_.assign((rows + 1) * (columns + 1), 0);
    const auto total = [&](std::size_t i, std::size_t j) -> int& { return totals_[i * (columns + 1) + j]; };
    const auto gain = [&](std::size_t i, std::size_t j) {
      return affinity_(from.first + i, from.second + j);
    };
    for (std::size_t i = rows; i-- > 0;) {
      for (std::size_t j = columns; j-- > 0;)
        total(i, j) = std::max({total(i + 1, j), total(i, j + 1), total(i + 1, j + 1) + gain(i, j)});
    }
    std::vector<Match> path;
    for (std::size_t i = 0, j = 0; total(i, j) > 0;) {
      if (gain(i, j) > 0 && total(i, j) == total(i + 1, j + 1) + gain(i, j)) {
        path.emplace_back(from.first + i++, from.second + j++);
      } else if (total(i + 1, j) == total(i, j + 1)) {
        ++(rows - i > columns - j ? i : j);
      } else {
        ++(total(i + 1, j) > total(i, j + 1) ? i : j);
      }
    }
    return path;
  }

  Keys first_, second_;
  const Affinity& affinity_;
  std::vector<int> totals_;  ///< The best that can be gained from each place on
};

}  // namespace

std::vector<Match> align(Keys first, Keys second, const Affinity& affinity, Keys first_marks,
                         Keys second_marks) {
  Aligner aligner(first, second, affinity);
  const Match end{first.size(), second.size()};
  aligner.solve({0, 0}, end, 0);
  if (!first_marks.empty() && std::max(end.first, end.second) > kWindow &&
      !std::ranges::equal(first, second)) {
    aligner.try_instead(0, [&] {
      aligner.cut_at(Aligner::anchors(first_marks, second_marks, {0, 0}, end), {0, 0}, end, 0);
    });
  }
  return std::move(aligner.matches);
}

}  // namespace opcheck::compare
