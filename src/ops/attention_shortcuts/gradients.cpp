// The fused screen of attention's gradients. With weights p, the incoming gradient g and the result y:
//   dv = pᵀ·g,   ds = p·(g·vᵀ - Σ g·y),   dq = scale·ds·k,   dk = scale·dsᵀ·q.
// Each is a product a·b of a computed and a given factor, so its error is at least error(a)·|b|.

#include "ops/attention_shortcuts/weight_rows.hpp"

namespace opcheck {
namespace attention_shortcuts {
namespace {

struct GradientParts : AttentionParts, AttentionGradient {
  std::vector<Tensor*> operands() {
    std::vector<Tensor*> all{&q, &k, &v, &incoming};
    if (saved) all.push_back(&saved->result);
    return all;
  }
};

/// Some rows of the gradient of one head, in numbers of type T.
template <class T>
class GradientRows {
 public:
  GradientRows(const GradientParts& parts, const Setting& setting, const Box& block)
      : parts_(parts),
        native_(*setting.errors),
        shares_(setting.model, parts),
        storage_(is_16_bit_float(parts.dtype) ? setting.model.storage : 0),
        per_weight_(shares_.per_stored + shares_.per_exponential + (parts.saved ? 0 : shares_.per_total)),
        block_(block),
        rows_{block.start[block.rank - 2], block.extent[block.rank - 2]},
        width_(block.extent[block.rank - 1]) {}

  std::optional<Tile> screen(Evaluator* mask, const Limits& limits, const Tensor& got, bool has_failed) {
    const Index count = block_.size();
    const Pair total = zeros(count);
    const Box heads = heads_in(got.shape());
    for (Index i = 0; i < heads.size(); ++i) {
      const std::optional<Pair> part = of_head(heads.element(i), mask);
      if (!part) return std::nullopt;
      if (heads.size() > 1 && storage_ > 0)
        native_.widen_by_ulps(part->errors.get(), part->operand(), format_of(parts_.dtype), storage_, count);
      native_.binary(Binary::add, total.values.get(), total.values.get(), part->values.get(), count);
      native_.binary(Binary::add, total.errors.get(), total.errors.get(), part->errors.get(), count);
    }
    const Array<T> outputs = loaded(got, block_, rows_);
    const Screening screening =
        native_.screen(limits, allocate<T>(count).get(), outputs.get(), total.operand(), count);
    if (!screening.finite) return std::nullopt;
    if (screening.doubtful > kMostLeft && !has_failed) {
      // The bounds leave out the scores' errors, which matter only where nothing is stored in 16 bits. A
      // block that is far beyond even those is not worth the formula.
      constexpr Index kWrongShare = 8;
      Limits wider = limits;
      wider.granted *= storage_ > 0 ? 4 : 1024;
      const Screening gross =
          native_.screen(wider, allocate<T>(count).get(), outputs.get(), total.operand(), count);
      if (gross.doubtful <= count / kWrongShare) return std::nullopt;
    }
    return tile_of(total.values, total.errors);
  }

 private:
  using Of = AttentionGradient::Of;

  struct Pair {
    Array<T> values, errors;
    [[nodiscard]] Operand operand() const { return {values.get(), errors.get()}; }
  };

  static Pair zeros(Index count) {
    Pair pair{allocate<T>(count), allocate<T>(count)};
    std::fill_n(pair.values.get(), count, T{0});
    std::fill_n(pair.errors.get(), count, T{0});
    return pair;
  }

  /// Those whose gradients add up in this block, since they share the operand.
  [[nodiscard]] Box heads_in(const Shape& gradient) const {
    Box heads = block_;
    for (int axis = 0; axis < heads.rank; ++axis)
      heads.extent[axis] = axis < heads.rank - 2 && gradient[axis] == 1 ? parts_.incoming.extent(axis) : 1;
    return heads;
  }

  [[nodiscard]] Array<T> loaded(const Tensor& tensor, const Box& head, Span rows) const {
    Array<T> out = allocate<T>(rows.count * tensor.extent(-1));
    native_.load_matrix(out.get(), rows_of(tensor, head, rows.first), rows.count, tensor.extent(-1));
    return out;
  }

  [[nodiscard]] Array<T> magnitudes(const Array<T>& x, Index count) const {
    Array<T> out = allocate<T>(count);
    native_.unary(Unary::abs, out.get(), x.get(), count);
    return out;
  }

  [[nodiscard]] T dot(const T* a, const T* b, Index count) const {
    T sum = 0;
    native_.multiply_add({&sum, a, b, true, 1, 1, count});
    return sum;
  }

  std::optional<Pair> of_head(Box head, Evaluator* mask) {
    const Span queries = parts_.of == Of::query ? rows_ : Span{0, parts_.q.extent(-2)};
    const Index height = strip_height(parts_);
    Pair sums = zeros(block_.size());
    for (Index done = 0; done < queries.count; done += height) {
      head.start[head.rank - 2] = queries.first + done;
      head.extent[head.rank - 2] = std::min(height, queries.count - done);
      if (!add_strip(sums, head, mask)) return std::nullopt;
    }
    const Index terms = (parts_.of == Of::query ? parts_.k : parts_.q).extent(-2);
    native_.widen(sums.errors.get(), sums.operand(), shares_.per_product(terms), 0, block_.size());
    return sums;
  }

  bool add_strip(const Pair& sums, const Box& box, Evaluator* mask) {
    WeightRows<T> strip(parts_, native_, box);
    const Index first = std::max(strip.keys.first, rows_.first);
    const Span own{first, std::min(strip.keys.first + strip.keys.count, rows_.first + rows_.count) - first};
    if (parts_.of != Of::query && own.count <= 0) return true;
    if (!strip.compute(mask)) return false;
    const std::vector<double> factors = normalising_factors(strip, box);
    if (factors.empty()) return false;

    Pair a{strip.weights, strip.weights};
    if (parts_.of != Of::value) a.values = score_gradients(strip, box, factors);
    const Span lines = parts_.of == Of::query ? strip.keys : strip.rows;
    const Tensor& given = parts_.of == Of::query ? parts_.k
                          : parts_.of == Of::key ? parts_.q
                                                 : parts_.incoming;
    Pair b{loaded(given, box, lines), nullptr};
    b.errors = magnitudes(b.values, lines.count * width_);
    for (Index i = 0; parts_.of == Of::value && i < lines.count; ++i) {
      // The weights are left as they are, since g has fewer elements to scale.
      const auto factor = static_cast<T>(factors[i]);
      const auto share = static_cast<T>(factors[i] * (per_weight_ + shares_.per_term));
      for (Index j = i * width_; j < (i + 1) * width_; ++j) {
        b.values[j] *= factor;
        b.errors[j] *= share;
      }
    }

    const Span results = parts_.of == Of::query ? rows_ : own;
    const Array<T> workspace = allocate<T>(results.count * std::min(lines.count, kProductDepth));
    for (const auto part : {&Pair::values, &Pair::errors}) {
      const T* left = (a.*part).get();
      native_.multiply({&(sums.*part)[(results.first - rows_.first) * width_], nullptr,
                        parts_.of == Of::query ? native_.rows_at(left, strip.keys.count)
                                               : by_column(native_.rows_at(
                                                     left + own.first - strip.keys.first, strip.keys.count)),
                        by_column(native_.rows_at((b.*part).get(), width_)), results.count, width_,
                        lines.count, true, workspace.get()});
    }
    return true;
  }

  /// What turns each row's exponentials into p. Empty if a saved logsumexp is far too small for its row.
  [[nodiscard]] std::vector<double> normalising_factors(const WeightRows<T>& strip, const Box& box) const {
    const Array<T> logarithms = parts_.saved ? loaded(parts_.saved->logsumexp, box, strip.rows) : nullptr;
    std::vector<double> factors;
    for (Index row = 0; row < strip.rows.count; ++row) {
      const Weights& weights = strip.summaries[row].weights;
      factors.push_back(logarithms ? std::exp(weights.peak - logarithms[row]) : 1 / weights.total);
      if (!(factors.back() <= 2)) return {};
    }
    return factors;
  }

  /// Returns scale·ds, and leaves its errors in the place of the strip's weights.
  Array<T> score_gradients(const WeightRows<T>& strip, const Box& box,
                           const std::vector<double>& factors) const {
    const Index keys = strip.keys.count;
    const Index width = parts_.v.extent(-1);
    const Array<T> g = loaded(parts_.incoming, box, strip.rows);
    const Array<T> v = loaded(parts_.v, box, strip.keys);
    Array<T> slopes = allocate<T>(strip.rows.count * keys);
    strip.multiply(slopes.get(), native_.rows_at(g.get(), width), native_.rows_at(v.get(), width), keys,
                   width);

    // A result that was not saved has the error of every weight: p·|v| takes its place in the bound.
    Array<T> y =
        parts_.saved ? loaded(parts_.saved->result, box, strip.rows) : allocate<T>(strip.rows.count * width);
    if (!parts_.saved) {
      native_.unary(Unary::abs, v.get(), v.get(), keys * width);
      strip.multiply(y.get(), strip.matrix(), by_column(native_.rows_at(v.get(), width)), width, keys);
    }
    for (Index row = 0; row < strip.rows.count; ++row) {
      T* weights = &strip.weights[row * keys];
      const double size = native_.term_sums(&g[row * width], &y[row * width], width).magnitudes;
      const double mean = parts_.saved ? dot(&g[row * width], &y[row * width], width)
                                       : factors[row] * dot(weights, &slopes[row * keys], keys);
      native_.through_weights(
          &slopes[row * keys], weights,
          {.factor = factors[row] * parts_.scale,
           .mean = mean,
           .relative_error = per_weight_ + shares_.per_stored + shares_.per_term,
           .mean_error = size * (parts_.saved ? shares_.per_term : factors[row] * per_weight_)},
          keys);
    }
    return slopes;
  }

  const GradientParts& parts_;
  const NativeArithmetic& native_;
  Shares shares_;
  double storage_;
  double per_weight_;
  Box block_;
  Span rows_;
  Index width_;
};

}  // namespace
}  // namespace attention_shortcuts

std::shared_ptr<const Shortcut> attention_gradient_shortcut(const Expr& formula, const AttentionParts& parts,
                                                            const AttentionGradient& gradient) {
  using namespace attention_shortcuts;  // NOLINT(google-build-using-namespace)
  // Each block of keys works through every query, so blocks are as tall as memory allows.
  constexpr Index kMostElements = 1 << 19;
  const Shape& result = gradient.incoming.shape();
  Shape scores = result;
  scores.back() = parts.k.extent(-2);
  const auto has_every_row = [&](const Tensor& saved, Index width) {
    Shape shape = result;
    shape.back() = width;
    return saved.shape() == shape;
  };
  if (!suits(parts, scores) || formula.rank() != rank_of(result) ||
      (gradient.saved && !(has_every_row(gradient.saved->result, result.back()) &&
                           has_every_row(gradient.saved->logsumexp, 1))))
    return nullptr;
  const Index rows = gradient.of == AttentionGradient::Of::query
                         ? strip_height(parts)
                         : divide_up(kMostElements, formula.shape().back());
  return std::make_shared<StripShortcut<GradientRows, GradientParts>>(formula, GradientParts{parts, gradient},
                                                                      scores, rows);
}

}  // namespace opcheck
