// As in a patience diff, keys that are equally frequent on both sides cut the sequences into short pieces.
// Each piece is then solved exactly, by dynamic programming.

#include "analysis/compare/alignment.hpp"

#include <algorithm>
#include <unordered_map>

namespace opcheck::compare {
namespace {

constexpr std::size_t kWindow = 256;
constexpr std::size_t kShortestPiece = 32;
constexpr int kDeepest = 6;

class Aligner {
 public:
  Aligner(std::span<const std::uint64_t> first, std::span<const std::uint64_t> second,
          const Affinity& affinity)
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
    const Match start = from;
    for (const Match& anchor : longest_chain(anchors(from, to))) {
      if (anchor.first < from.first + kShortestPiece) continue;
      solve(from, anchor, depth + 1);
      from = anchor;
    }
    from == start ? slide(from, to) : solve(from, to, depth + 1);
  }

  std::vector<Match> matches;

 private:
  /// The k-th use of a key with its k-th use on the other side, in the order of the first sequence.
  [[nodiscard]] std::vector<Match> anchors(Match from, Match to) const {
    struct Uses {
      std::size_t ours = 0;
      std::size_t taken = 0;
      std::vector<std::size_t> theirs;
    };
    std::unordered_map<std::uint64_t, Uses> uses;
    for (std::size_t i = from.first; i < to.first; ++i) ++uses[first_[i]].ours;
    for (std::size_t j = from.second; j < to.second; ++j) uses[second_[j]].theirs.push_back(j);
    std::vector<Match> found;
    for (std::size_t i = from.first; i < to.first; ++i) {
      Uses& key = uses[first_[i]];
      if (key.ours == key.theirs.size()) found.emplace_back(i, key.theirs[key.taken++]);
    }
    return found;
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

  std::span<const std::uint64_t> first_, second_;
  const Affinity& affinity_;
  std::vector<int> totals_;  ///< The best that can be gained from each place on
};

}  // namespace

std::vector<Match> align(std::span<const std::uint64_t> first, std::span<const std::uint64_t> second,
                         const Affinity& affinity) {
  Aligner aligner(first, second, affinity);
  aligner.solve({0, 0}, {first.size(), second.size()}, 0);
  return std::move(aligner.matches);
}

}  // namespace opcheck::compare
