#include "judge/sampling/extremes.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace opcheck {
namespace {

// Without their sign, the top 16 bits of floats are in the order of their magnitudes, with quiet NaN last.
// Every processor compares such words in vectors.
using Word = std::int16_t;
constexpr Word kWithoutSign = 0x7fff;
constexpr Index kLanes = 8;
using Words [[gnu::vector_size(kLanes * sizeof(Word))]] = Word;
constexpr Index kChunkBytes = 4096;
constexpr Index kCacheLine = 64;

Word top_word(const std::byte* element, Index width) {
  Word word = 0;
  std::memcpy(&word, element + width - sizeof(Word), sizeof(Word));
  return static_cast<Word>(word & kWithoutSign);
}

Word largest_in_chunk(const std::byte* chunk, Words masks) {
  Words largest{};
#pragma GCC unroll 4
  for (Index at = 0; at < kChunkBytes; at += sizeof(Words)) {
    if (at % kCacheLine == 0) __builtin_prefetch(chunk + at + kChunkBytes / 2);
    Words words;
    std::memcpy(&words, chunk + at, sizeof(words));
    words &= masks;
    largest = words > largest ? words : largest;
  }
  Word result = 0;
  for (Index lane = 0; lane < kLanes; ++lane) result = std::max(result, largest[lane]);
  return result;
}

Index position_of_extreme(const Tensor& dense) {
  const Index width = size_of(dense.dtype());
  const Index in_chunk = kChunkBytes / width;
  const Index chunks = dense.size() / in_chunk;
  const std::byte* data = dense.data();
  Words masks{};
  for (Index i = width / 2 - 1; i < kLanes; i += width / 2) masks[i] = kWithoutSign;
  Index best_chunk = 0;
  Word largest = 0;
  for (Index chunk = 0; chunk < chunks; ++chunk) {
    const Word found = largest_in_chunk(data + chunk * kChunkBytes, masks);
    if (found > largest) best_chunk = chunk;
    largest = std::max(largest, found);
  }
  Index best = 0;
  const auto search = [&](Index first, Index end) {
    for (Index i = first; i < end; ++i) {
      if (top_word(data + i * width, width) > top_word(data + best * width, width)) best = i;
    }
  };
  if (chunks > 0) search(best_chunk * in_chunk, (best_chunk + 1) * in_chunk);
  search(chunks * in_chunk, dense.size());
  return best;
}

}  // namespace

std::optional<Shape> index_of_extreme(const Tensor& tensor) {
  if (!is_float(tensor.dtype()) || size_of(tensor.dtype()) < 2 || tensor.size() == 0) return std::nullopt;
  std::vector<int> order(tensor.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return tensor.strides()[axis]; });
  const Tensor in_memory = tensor.permuted(order);
  const Shape found = unravel(
      position_of_extreme(in_memory.is_row_major() ? in_memory : in_memory.contiguous()), in_memory.shape());
  Shape index(found.size());
  for (std::size_t i = 0; i < found.size(); ++i) index[order[i]] = found[i];
  return index;
}

}  // namespace opcheck
