// Attention as serving libraries run it: each sequence has lengths of its own, and its keys lie in a cache.

#include <algorithm>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "ops/attention.hpp"
#include "ops/families.hpp"
#include "ops/grouped_products.hpp"
#include "ops/host.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck {
namespace {

bool has_heads_first(const Arguments& a) {
  return choose(a.text("input_layout"), {"bsnd", "bsh", "bnsd"}, "input_layout") == 2;
}

/// As [sequence or page, token, head, width]. Packed sequences are one long one.
TypedExpr by_token(const Arguments& a, const std::string& name, const std::string& heads, bool is_packed) {
  const TypedExpr x = a.expr(name);
  if (x.rank() != 3 && (x.rank() != 4 || is_packed))
    reject("'{}' cannot have the shape {}", name, to_string(x.shape()));
  if (x.rank() == 4) return has_heads_first(a) ? x.transposed(1, 2) : x;
  if (is_packed) return x.unsqueezed(0);
  const Index count = a.integers(a.has(heads) && a.integer(heads) > 0 ? heads : "num_heads", 1, 1)[0];
  return x.reshaped({x.extent(0), x.extent(1), count, x.extent(2) / count});
}

/// A tensor or a list.
Shape listed_lengths(const Arguments& a, const std::string& name) {
  Shape lengths = a.tensors.contains(name) ? integers_of(a.tensor(name)) : a.integers(name);
  if (std::ranges::any_of(lengths, [](Index length) { return length < 0; }))
    reject("'{}' holds a negative number", name);
  return lengths;
}

/// The tokens of one sequence: `count` from `first` on, in one row of the batch.
struct TokenRun {
  Index row, first, count;
};

std::vector<TokenRun> token_runs(const TypedExpr& x, const Shape& starts) {
  std::vector<TokenRun> runs;
  for (Index i = 0; i + 1 < std::ssize(starts); ++i)
    runs.push_back({0, starts[i], starts[i + 1] - starts[i]});
  for (Index row = 0, rows = starts.empty() ? table_size(x.extent(0)) : 0; row < rows; ++row)
    runs.push_back({row, 0, x.extent(1)});
  return runs;
}

/// As [1, head, token, width].
TypedExpr tokens_of(const TypedExpr& x, const TokenRun& run) {
  return x.sliced(0, run.row, 1).sliced(1, run.first, run.count).transposed(1, 2);
}

TypedExpr paged_tokens(const TypedExpr& cache, const Tensor& pages, Index count) {
  const Index size = cache.extent(1);
  if (cache.tensor() == nullptr) decline("a paged cache must be recorded, not computed");
  if (1.0L * size * pages.size() < count) reject("the block table has too few pages for {} tokens", count);
  const Shape numbers = integers_of(pages);
  std::vector<Tensor> parts;
  for (Index done = 0; done < count; done += size)
    parts.push_back(
        cache.tensor()->sliced(0, numbers[done / size], 1).sliced(1, 0, std::min(size, count - done)));
  return joined(parts, 1).transposed(1, 2);
}

/// One sequence's results, as [head, query, width] and [head, query, 1].
struct SequenceResults {
  Output result;
  Expr logsumexp;
};

class CachedAttention {
 public:
  explicit CachedAttention(const Arguments& a)
      : a_(a),
        q_(by_token(a, "query", "num_heads", a.has("cu_seqlens_q"))),
        k_(by_token(a, "key", "kv_num_heads", a.has("cu_seqlens_k") && !a.has("block_table"))),
        v_(by_token(a, "value", "kv_num_heads", a.has("cu_seqlens_k") && !a.has("block_table"))),
        queries_(token_runs(q_, listed_lengths(a, "cu_seqlens_q"))),
        keys_(token_runs(k_, listed_lengths(a, "cu_seqlens_k"))) {
    const Shape lengths = listed_lengths(a, "key_lengths");
    if (a.has("block_table") && !a.has("cu_seqlens_k"))
      keys_.assign(lengths.size() == 1 ? queries_.size() : lengths.size(), {0, 0, 0});
    if (keys_.size() != queries_.size() || (lengths.size() > 1 && lengths.size() != keys_.size()))
      reject("its queries, keys and lengths are of different numbers of sequences");
    for (std::size_t i = 0; i < keys_.size() && !lengths.empty(); ++i)
      keys_[i].count = lengths[i % lengths.size()];
    if (a.has("cu_seqlens_q") && (queries_.empty() || queries_[0].first != 0 ||
                                  queries_.back().first + queries_.back().count != q_.extent(1)))
      decline("queries that belong to no sequence are not supported");
    constexpr std::size_t kMostSequences = 1U << 12U;
    if (queries_.size() > kMostSequences) decline("more than {} sequences are not supported", kMostSequences);
  }

  [[nodiscard]] Outputs outputs() const {
    const Index heads = q_.extent(2);
    const Shape split{q_.extent(0), q_.extent(1), heads, v_.extent(3)};
    if (element_count(split) == 0) nothing_to_check("it has no query");
    std::vector<Expr> values, others, logarithms;
    for (std::size_t i = 0; i < queries_.size(); ++i) {
      if (queries_[i].count == 0) continue;
      const SequenceResults one = of_sequence(static_cast<Index>(i));
      values.push_back(reshape(one.result.value, one.result.shape));
      others.push_back(reshape(one.result.also.value_or(one.result.value), one.result.shape));
      logarithms.push_back(one.logsumexp);
    }
    Output result(joined_parts(values, 1), a_.expr("query").shape());
    result.also = reshape(joined_parts(others, 1), result.value.shape());
    result.shape.back() = result.shape.back() / std::max<Index>(q_.extent(3), 1) * v_.extent(3);
    const bool is_transposed = a_.expr("query").rank() == 4 && has_heads_first(a_);
    result.split = is_transposed ? result.shape : split;
    result.order = is_transposed ? std::vector{1, 0, 2, 3} : std::vector{2, 0, 1, 3};
    if (claimed_output(a_, 1) == nullptr) return result;
    if (a_.has("sinks") || a_.has("alibi_slopes"))
      decline("kernels disagree on the logsumexp beside sinks or ALiBi");
    Output logsumexp(joined_parts(logarithms, 1),
                     a_.has("cu_seqlens_q") ? Shape{heads, split[1]} : Shape{split[0], heads, split[1]});
    logsumexp.split = {split[0], heads, split[1]};
    logsumexp.order = {1, 0, 2};
    return {result, logsumexp};
  }

 private:
  /// A quantized cache has one scale, or one for each head.
  [[nodiscard]] TypedExpr cached(const TypedExpr& cache, Index sequence, const std::string& scale) const {
    const TokenRun& run = keys_[sequence];
    const TypedExpr x = a_.has("block_table")
                            ? paged_tokens(cache, a_.tensor("block_table").sliced(0, sequence, 1), run.count)
                            : tokens_of(cache, run);
    return a_.has(scale) ? TypedExpr(x * a_.expr(scale).reshaped({a_.expr(scale).size(), 1, 1}), q_.dtype())
                         : x;
  }

  /// The last query stands at the place of the last key, as in FlashAttention from version 2.1 on.
  void add_biases(Attention& attention, Index sequence) const {
    const Index queries = queries_[sequence].count;
    const Index keys = keys_[sequence].count;
    const auto ahead = static_cast<double>(keys - queries);
    const auto reach = [&](const char* side) { return a_.real(side) < 0 ? kInfinity : a_.real(side); };
    const double after = a_.flag("is_causal") ? 0 : reach("window_right");
    if (after < kInfinity || reach("window_left") < kInfinity)
      attention.keep_band(reach("window_left") - ahead, after + ahead);
    const auto own_row = [&](const TypedExpr& x) { return x.extent(0) == 1 ? x : x.sliced(0, sequence, 1); };
    if (a_.has("attn_bias")) {
      const TypedExpr bias = a_.expr("attn_bias");
      if (bias.rank() != 4)
        reject("'attn_bias' must be [batch, head, query, key], not {}", to_string(bias.shape()));
      attention.add(own_row(bias).sliced(3, 0, keys));
    }
    if (!a_.has("alibi_slopes")) return;
    const TypedExpr given = a_.expr("alibi_slopes");
    const Expr slopes = (given.rank() == 2 ? own_row(given) : given).reshaped({q_.extent(2), 1, 1});
    const Expr distance = exact(abs(positions({queries, 1}) + ahead - positions({keys})));
    // Causal kernels add the slope times the key's own position, which shifts a whole row of scores alike.
    attention.add({with_library_error(-slopes * distance, slopes * static_cast<double>(keys)), DType::fp32});
  }

  [[nodiscard]] SequenceResults of_sequence(Index sequence) const {
    const TokenRun& run = queries_[sequence];
    const Index heads = q_.extent(2);
    const Shape shape{heads, run.count, v_.extent(3)};
    const Shape rows{heads, run.count, 1};
    std::optional<Tensor> claimed;
    if (const Tensor* all = claimed_output(a_, 1);
        all != nullptr && all->size() == q_.extent(0) * heads * q_.extent(1))
      claimed = all->reshaped({q_.extent(0), heads, q_.extent(1)})
                    .sliced(0, run.row, 1)
                    .sliced(2, run.first, run.count)
                    .reshaped(rows);
    if (keys_[sequence].count == 0)
      return {broadcast(0, shape), claimed ? Expr(*claimed) : broadcast(0, rows)};

    // Kernels may round the keys and values of a quantized cache to the dtype of the queries.
    const TypedExpr values = cached(v_, sequence, "value_scale");
    Attention attention(tokens_of(q_, run), cached(k_, sequence, "key_scale"),
                        a_.has("value_scale") ? TypedExpr(stored(values, q_.dtype()), q_.dtype()) : values,
                        a_.has("scale") ? std::optional(a_.real("scale")) : std::nullopt, a_.dtype,
                        {.operands = a_.has("key_scale") ? q_.dtype() : DType::fp32});
    if (const double cap = a_.real("softcap"); cap > 0)
      attention.limit_scores([cap](const Expr& scores) { return tanh(scores / cap) * cap; });
    add_biases(attention, sequence);
    Output result = attention.result();
    result.shape = shape;
    const Expr logsumexp =
        attention.statistic(RowStatistic::logsumexp, 1, claimed ? &*claimed : nullptr).value;
    if (a_.has("sinks")) {
      // A sink is one more score in each row, whose value is zero.
      Shape by_head = logsumexp.shape();
      by_head.end()[-2] = 1;
      const Expr kept = sigmoid(logsumexp - a_.expr("sinks").expanded({heads}).reshaped(by_head));
      result.value = stored(result.value, a_.dtype) * kept;
      if (result.also) result.also = stored(*result.also, a_.dtype) * kept;
    }
    return {result, reshape(logsumexp, rows)};
  }

  const Arguments& a_;
  TypedExpr q_, k_, v_;
  std::vector<TokenRun> queries_, keys_;
};

Outputs cached_attention(const Arguments& a) {
  if (a.real("dropout_p") != 0) decline_attention_with_dropout();
  return CachedAttention(a).outputs();
}

}  // namespace

std::vector<Operator> cached_attention_operators() {
  return {{"cached_attention",
           "Tensor query, Tensor key, Tensor value, Tensor key_lengths=None, Tensor block_table=None, Tensor "
           "cu_seqlens_q=None, Tensor cu_seqlens_k=None, Tensor attn_bias=None, Tensor alibi_slopes=None, "
           "Operand sinks=None, Operand key_scale=None, Operand value_scale=None, is_causal=False, "
           "window_left=-1, window_right=-1, softcap=0, scale=None, dropout_p=0, input_layout=bsnd, "
           "num_heads=None, kv_num_heads=None",
           cached_attention, Yields::like_input}};
}

}  // namespace opcheck
