// The screen of sequences that lie end to end, each of which has a screen of its own.

#include "ops/attention_shortcuts/joined.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "reference/shortcut.hpp"

namespace opcheck {
namespace {

class JoinedShortcut final : public Shortcut {
 public:
  JoinedShortcut(const Expr& formula, std::vector<SequenceShortcut> sequences, Index block_rows)
      : Shortcut(formula),
        whole_(Box::whole(formula.shape())),
        sequences_(std::move(sequences)),
        block_rows_(block_rows) {}

  [[nodiscard]] Partition blocks() const override {
    return {whole_, PerAxis{1, block_rows_, whole_.extent[2]}};
  }

  [[nodiscard]] std::optional<Tile> screen(const Setting& setting, const Limits& limits, const Box& block,
                                           const Tensor& got, bool has_failed) const override {
    const Index row_bytes = whole_.extent[2] * setting.arithmetic->width();
    Tile all{allocate_bytes(block.extent[1] * row_bytes), allocate_bytes(block.extent[1] * row_bytes)};
    Index end = 0;
    for (const SequenceShortcut& sequence : sequences_) {
      const Index tokens = sequence.shape.end()[-2];
      const Index start = std::exchange(end, end + tokens);
      const Index first = std::max(start, block.start[1]);
      const Index count = std::min(end, block.start[1] + block.extent[1]) - first;
      if (count <= 0) continue;
      if (!sequence.shortcut) return std::nullopt;
      Box own =
          Box::whole(sequence.shape).element((block.start[0] * tokens + first - start) * whole_.extent[2]);
      own.extent[own.rank - 2] = count;
      own.extent[own.rank - 1] = whole_.extent[2];
      const Tensor outputs =
          got.sliced(0, block.start[0], 1).sliced(1, start, tokens).expanded(sequence.shape);
      const std::optional<Tile> part = sequence.shortcut->screen(setting, limits, own, outputs, has_failed);
      if (!part) return std::nullopt;
      for (const auto side : {&Tile::value, &Tile::error}) {
        std::memcpy((all.*side).get() + (first - block.start[1]) * row_bytes, ((*part).*side).get(),
                    count * row_bytes);
      }
    }
    return all;
  }

 private:
  Box whole_;
  std::vector<SequenceShortcut> sequences_;
  Index block_rows_;
};

}  // namespace

std::shared_ptr<const Shortcut> joined_shortcut(const Expr& formula,
                                                std::vector<SequenceShortcut> sequences) {
  Index block_rows = 0;
  Index screened = 0;
  for (const SequenceShortcut& sequence : sequences) {
    if (!sequence.shortcut) continue;
    block_rows = std::max(block_rows, sequence.shortcut->blocks()[0].extent[rank_of(sequence.shape) - 2]);
    screened += sequence.shape.end()[-2];
  }
  if (formula.rank() != 3 || 2 * screened <= formula.shape()[1]) return nullptr;
  return std::make_shared<JoinedShortcut>(formula, std::move(sequences), block_rows);
}

}  // namespace opcheck
