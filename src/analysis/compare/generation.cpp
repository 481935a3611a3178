// The logits of each generated token.

#include <algorithm>
#include <numeric>

#include "analysis/compare/stages.hpp"

namespace opcheck::compare {
namespace {

Index width_of(const Pair& pair) {
  if (pair.outputs.empty() || pair.outputs[0].difference.device.shape.empty()) return 0;
  return pair.outputs[0].difference.device.shape.back();
}

bool may_be_head(const Pair& pair) {
  return width_of(pair) > 1 && pair.is_comparable() &&
         (is_product(*pair.device) || pair.last_position || names_linear_layer(pair.device->dump_name));
}

/// The head is the last product of the run. Each call like it makes one token's logits.
std::vector<std::size_t> head_calls(const std::vector<Pair>& pairs) {
  const auto last = std::find_if(pairs.rbegin(), pairs.rend(), may_be_head);
  if (last == pairs.rend()) return {};
  const std::string module = plain_module(*last->device);
  std::vector<std::size_t> heads;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const Pair& pair = pairs[i];
    if (!may_be_head(pair) || pair.pass->process.rank != last->pass->process.rank) continue;
    // Without a path to go by, only a vocabulary is wider than all else.
    if (module.empty() && !last->last_position && width_of(pair) > width_of(*last)) return {};
    if (width_of(pair) == width_of(*last) && pair.device->dump_name == last->device->dump_name &&
        plain_module(*pair.device) == module)
      heads.push_back(i);
  }
  return heads;
}

/// The logits at the last position of one sequence.
std::vector<double> last_row(const Tensor& logits, Index sequence, Index sequences) {
  const Index width = logits.extent(-1), rows = logits.size() / width;
  const Index start = ((sequence + 1) * (rows / sequences) - 1) * width;
  std::vector<double> row(width);
  for (Index i = 0; i < width; ++i) row[i] = static_cast<double>(logits.at(start + i));
  return row;
}

std::optional<Choice> first_parting(const TensorPair& logits, Index sequences) {
  const Tensor ours = logits.device->source.load(), theirs = logits.golden->source.load();
  if (ours.extent(-1) != theirs.extent(-1)) return std::nullopt;
  for (Index sequence = 0; sequence < sequences; ++sequence) {
    const std::vector<double> a = last_row(ours, sequence, sequences),
                              b = last_row(theirs, sequence, sequences);
    const Index device = std::ranges::max_element(a) - a.begin(),
                golden = std::ranges::max_element(b) - b.begin();
    if (device != golden) return Choice{sequence, device, golden, b[golden] - b[device]};
  }
  return std::nullopt;
}

}  // namespace

std::vector<Token> find_tokens(const std::vector<Pair>& pairs) {
  if (std::ranges::any_of(pairs, [](const Pair& pair) { return pair.device->backward; })) return {};
  const std::vector<std::size_t> heads = head_calls(pairs);
  if (heads.size() < 2) return {};
  // The dump's own numbers, where they tell the tokens apart.
  const auto numbered_by = [&](const auto& number) {
    std::vector<Token> tokens;
    for (const std::size_t head : heads) {
      const std::optional<int> own = number(pairs[head], static_cast<int>(tokens.size()));
      if (!own || (!tokens.empty() && *own <= tokens.back().number)) return std::vector<Token>();
      tokens.push_back({*own, head});
    }
    return tokens;
  };
  std::vector<Token> tokens = numbered_by([](const Pair& pair, int) { return pair.pass->step; });
  if (tokens.empty()) tokens = numbered_by([](const Pair& pair, int) { return pair.device->token; });
  if (tokens.empty()) tokens = numbered_by([](const Pair&, int place) { return std::optional(place); });

  // Logits may come flattened to rows, with a whole number of them for each sequence.
  Index sequences = 0;
  for (const std::size_t head : heads) {
    const Shape& shape = pairs[head].outputs[0].difference.device.shape;
    sequences = std::gcd(sequences, shape.size() == 3 ? shape[0] : element_count(shape) / shape.back());
  }
  for (Token& token : tokens) {
    const TensorPair& logits = pairs[token.pair].outputs[0];
    if (!logits.difference.metrics || sequences == 0) continue;
    token.has_choices = !attempt([&] { token.parting = first_parting(logits, sequences); });
  }
  return tokens;
}

}  // namespace opcheck::compare
