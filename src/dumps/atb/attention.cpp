// Attention and its caches. Packed tokens and cached keys become [sequence, head, token, size], padded with
// zeros.

#include <algorithm>

#include "base/errors.hpp"
#include "dumps/atb/binding.hpp"
#include "ops/atb/host.hpp"

namespace opcheck::atb {
namespace {

struct Heads {
  explicit Heads(AtbBinding& b) : query(b.integer("headNum")), key(b.integer("kvHeadNum", 0)) {
    if (key == 0) key = query;
    if (query < 1 || key < 1 || query % key != 0)
      b.reject_value("headNum", "a positive multiple of kvHeadNum");
  }

  Index query;
  Index key;
};

/// [sequence, token, heads·size] as [sequence, head, token, size].
Tensor by_head(const Tensor& rows, Index heads) {
  return rows.reshaped({rows.extent(0), rows.extent(1), heads, rows.extent(2) / heads}).transposed(1, 2);
}

/// [sequence, token, width], for the longest of the sequences.
Tensor zeros_for(const Shape& lengths, DType dtype, Index width) {
  return Tensor::zeros(dtype, {std::ssize(lengths), std::max<Index>(largest_of(lengths), 1), width});
}

/// Sequences that follow one another on the first axis.
View unpacked(const TensorSource& lengths, Index heads) {
  return [=](const Tensor& packed) {
    const Shape counts = counts_in(lengths.load());
    const Index total = total_of(counts);
    if (packed.extent(0) != total && (packed.rank() < 3 || packed.extent(0) * packed.extent(1) != total))
      decline("the lengths add up to {} tokens, which is not all of a tensor of shape {}", total,
              to_string(packed.shape()));
    const Tensor tokens = as_rows(packed, total);
    const Tensor rows = zeros_for(counts, packed.dtype(), tokens.extent(1));
    for (Index i = 0, first = 0; i < std::ssize(counts); first += counts[i++])
      paste(rows.sliced(0, i, 1).sliced(1, 0, counts[i]), tokens.sliced(0, first, counts[i]));
    return by_head(rows, heads);
  };
}

/// The keys or values in a [layer, sequence, token, width] cache, ending in the `fresh` ones if there are
/// any.
View cached(const TensorSource& layer, const TensorSource& ends, const TensorSource& lengths,
            const std::optional<TensorSource>& fresh, Index heads) {
  return [=](const Tensor& cache) {
    if (cache.rank() != 4) decline("only caches of shape [layer, batch, tokens, hidden] are supported");
    const Shape counts = counts_in(ends.load());
    Tensor own = cache.sliced(0, only_integer(layer.load()), 1).sliced(2, 0, largest_of(counts));
    if (fresh) own = with_new_tokens(own, 0, fresh->load(), counts, counts_in(lengths.load()));
    const Tensor rows = zeros_for(counts, cache.dtype(), cache.extent(3));
    for (Index i = 0; i < std::ssize(counts); ++i)
      paste(rows.sliced(0, i, 1).sliced(1, 0, counts[i]), own.sliced(1, i, 1).sliced(2, 0, counts[i]));
    return by_head(rows, heads);
  };
}

/// The keys or values in a cache of [block, slot, ...].
View paged(const TensorSource& tables, const TensorSource& lengths, Index heads) {
  return [=](const Tensor& cache) {
    if (cache.rank() < 3 || (cache.rank() == 4 && cache.extent(2) != heads) || cache.size() == 0)
      decline("only caches of shape [blocks, block size, key heads, head size] are supported");
    const Shape counts = counts_in(lengths.load());
    const Tensor table = as_rows(tables.load(), std::ssize(counts));
    const Index slots = cache.extent(1);
    const Tensor rows = zeros_for(counts, cache.dtype(), cache.size() / cache.extent(0) / slots);
    for (Index i = 0; i < std::ssize(counts); ++i) {
      const Shape blocks = counts_in(table.sliced(0, i, 1).sliced(1, 0, divide_up(counts[i], slots)));
      for (Index j = 0; j < std::ssize(blocks); ++j) {
        const Index used = std::min(slots, counts[i] - j * slots);
        paste(rows.sliced(0, i, 1).sliced(1, j * slots, used),
              cache.sliced(0, blocks[j], 1).sliced(1, 0, used));
      }
    }
    return by_head(rows, heads);
  };
}

/// A mask as [sequence, head, query, key]. One of three axes has a matrix for each head or each sequence.
View mask_view(bool by_heads) {
  return [by_heads](const Tensor& mask) {
    if (mask.rank() == 2) return mask.unsqueezed(0).unsqueezed(0);
    return mask.rank() == 3 ? mask.unsqueezed(by_heads ? 0 : 1) : mask;
  };
}

/// The same for PagedAttention, whose mask has rows for each query token.
View token_mask_view(const TensorSource& lengths, Index heads, bool alibi) {
  return [=](const Tensor& mask) {
    const Index tokens = total_of(counts_in(lengths.load()));
    const Index rows = mask.size() / std::max<Index>(mask.extent(-1), 1);
    if (rows == tokens) return unpacked(lengths, 1)(as_rows(mask, tokens));
    if (rows == tokens * heads && mask.extent(0) == tokens) return unpacked(lengths, heads)(mask);
    if (mask.extent(-2) == 1 && (rows == 1 || (alibi && rows == heads))) return mask_view(true)(mask);
    decline("the meaning of a mask of shape {} is not known", to_string(mask.shape()));
  };
}

void queries_and_result(AtbBinding& b, const TensorSource& query, const TensorSource& lengths,
                        const Heads& heads) {
  b.set("scale", b.real("qkScale", 1));
  b.bind("query", viewed(query, unpacked(lengths, heads.query)));
  b.bind("query_lengths", lengths);
  b.bind_outputs(1, unpacked(lengths, heads.query));
}

void self_attention_mask(AtbBinding& b, bool has_place) {
  enum Type : unsigned char { none, plain, alibi, compressed_causal, causal = 9 };
  const Index type = b.integer("maskType", none);
  if (type < none || (type > compressed_causal && type != causal)) b.decline_value("maskType");
  if (type == causal) b.set("is_causal", true);
  if (type == none || type == causal) {
    if (!has_place) return;
    // Before there was a maskType, a mask that was given was used.
    if (b.given("maskType") || !b.has_next()) return b.skip_next();
  }
  b.bind("mask", viewed(b.next(Nz::unpacked), mask_view(type == alibi)));
  b.set("short_mask_is_causal", type == plain || type == compressed_causal);
  b.set("mask_marks",
        type != alibi && b.integer("kernelType", 0) == 0 && b.input_record(0).dtype() != DType::fp16);
}

void self_attention(AtbBinding& b) {
  constexpr Index kPagedEncoder = 3;
  b.require_unset("inputLayout scaleType quantType mlaVHeadSize windowSize cacheType");
  const Heads heads(b);
  const bool uncached = b.choice("calcType", kPagedEncoder) == kPagedEncoder;
  const bool bypass = b.choice("kvcacheCfg", 1) == 1;
  const Index status = b.flag("batchRunStatusEnable") ? 1 : 0;
  b.set("fp16_scores", b.choice("kernelType", 1) == 0);
  if (b.choice("clampType", 1) == 1) {
    b.set("low", b.real("clampMin"));
    b.set("high", b.real("clampMax"));
  }
  const TensorSource query = b.next();
  std::array<std::optional<TensorSource>, 2> fresh;
  if (!uncached && !bypass) fresh = {b.next(), b.next()};
  const std::array stored = {b.next(), b.next()};
  self_attention_mask(b, b.inputs_left() - status > (uncached ? 1 : 3));
  const TensorSource ends = b.next();
  const TensorSource lengths = uncached ? ends : b.next();
  const TensorSource layer = uncached ? TensorSource() : b.next();
  if (status != 0) b.bind_next("running");
  if (uncached && b.real("qScale", 1) != 1) b.decline_value("qScale");
  b.set("query_scale", b.real("qScale", 1));
  if (uncached) b.set("scale_last", false);
  for (const int i : {0, 1}) {
    const View view =
        uncached ? unpacked(lengths, heads.key) : cached(layer, ends, lengths, fresh.at(i), heads.key);
    b.bind(i == 0 ? "key" : "value", viewed(stored.at(i), view));
  }
  b.bind("key_lengths", ends);
  queries_and_result(b, query, lengths, heads);
}

void paged_attention(AtbBinding& b) {
  constexpr Index kAlibi = 2;
  b.require_unset("compressType mlaVHeadSize scaleType inputLayout");
  const Heads heads(b);
  const TensorSource query = b.next();
  const TensorSource keys = b.next(Nz::unpacked);
  const TensorSource values = b.next(Nz::unpacked);
  const TensorSource tables = b.next();
  const TensorSource contexts = b.next();
  const Index mask_type = b.choice("maskType", 3);
  const TensorSource mask = mask_type != 0 ? b.next() : TensorSource();
  if (b.flag("batchRunStatusEnable")) b.bind_next("running");
  if (b.choice("quantType", 1) == 1) {
    for (const std::string side : {"key", "value"}) {
      b.bind_next(side + "_scale", [heads](const Tensor& t) { return as_rows(t, heads.key); });
      if (b.flag("hasQuantOffset"))
        b.bind_next(side + "_offset", [heads](const Tensor& t) { return as_rows(t, heads.key); });
    }
  }
  const View ones = [](const Tensor& t) { return Tensor::scalar(DType::int32, 1).expanded(t.shape()); };
  const TensorSource lengths = b.choice("calcType", 1) == 1 ? b.next() : viewed(contexts, ones);
  if (mask_type != 0)
    b.bind("mask", viewed(mask, token_mask_view(lengths, heads.query, mask_type == kAlibi)));
  b.set("scale_last", false);
  b.bind("key", viewed(keys, paged(tables, contexts, heads.key)));
  b.bind("value", viewed(values, paged(tables, contexts, heads.key)));
  b.bind("key_lengths", contexts);
  queries_and_result(b, query, lengths, heads);
}

void rope(AtbBinding& b) {
  b.require_unset("cosFormat");
  b.bind_next("query key cos sin");
  b.skip_next();
  b.bind_outputs(2);
}

void rope_grad(AtbBinding& b) {
  b.set("lengths", b.integers(b.given("c_qSeqLen") ? "c_qSeqLen" : "qSeqLen"));
  b.bind_outputs(2);
}

void reshape_and_cache(AtbBinding& b) {
  b.require_unset("compressType kvCacheCfg");
  b.bind_next("key value");
  for (const char* name : {"key_cache", "value_cache"}) b.bind(name, b.next(Nz::unpacked));
  b.bind_next("slots");
  b.bind_outputs(2, nullptr, Nz::unpacked);
}

}  // namespace

Operations attention_operations() {
  return {
      {"SelfAttention", "atb_attention as scaled_dot_product_attention", "", self_attention},
      {"PagedAttention", "atb_attention as scaled_dot_product_attention", "", paged_attention},
      {"Rope", "atb_rope", "rotaryCoeff:chunks=4", rope},
      {"RopeGrad", "atb_rope_grad", "query key cos sin", rope_grad},
      {"KvCache", "atb_kv_cache", "input layer cache ends lengths", in_place<2>},
      {"ReshapeAndCache", "atb_reshape_and_cache", "", reshape_and_cache},
      {"GenAttentionMask", "atb_attention_mask", "input headNum:heads=<integer> seqLen:lengths=<list>"},
  };
}

}  // namespace opcheck::atb
