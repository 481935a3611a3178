// The fused screen of attention's result, and of its rows' statistics.

#include "ops/attention_shortcuts/weight_rows.hpp"

namespace opcheck {
namespace attention_shortcuts {
namespace {

/// An element's budget is raised until it uses no more than this share of it.
constexpr double kComfortable = 0.5;

constexpr Index kKeysAtOnce = 256;

/// The part of the formula's budget that sums over some of the keys prove. With terms t = p·v:
struct LowerBound : Shares {
  LowerBound(const ErrorModel& model, const AttentionParts& parts)
      : Shares(model, parts),
        // Each weight has the errors of its exponential and of their sum; the product adds its own.
        per_magnitude(per_exponential + per_total + per_term),
        per_result(per_product(parts.k.extent(-2))),
        per_score(per_product(parts.q.extent(-1))) {}

  /// `others` leaves out the term of the peak, whose product `score` spoils every other weight.
  [[nodiscard]] double of(double y, double peak_term, double score, const TermSums& others) const {
    const double worst = std::max(y, peak_term + others.magnitudes);
    const double likely =
        y + kWeightSigmas * std::sqrt(peak_term * peak_term + others.squares) + kWeightsAlike * worst;
    const double bound = per_magnitude * worst + per_result * y + per_score * score * others.magnitudes +
                         per_stored * std::min(worst, likely);
    return std::min(bound, y + worst);
  }

  /// From the result alone, as a share of it.
  [[nodiscard]] double relative() const { return of(1, 0, 0, {0, 0}); }

  /// A row's statistic and its bound. The error of the peak's product, `score`, is in every exponential too.
  [[nodiscard]] std::pair<double, double> of(RowStatistic which, const Weights& row, double score) const {
    const double of_peak = per_score * score;
    if (which == RowStatistic::peak) return {row.peak, of_peak};
    if (which == RowStatistic::total) return {row.total, row.total * (of_peak + per_total)};
    return {row.peak + std::log(row.total), 2 * of_peak + per_total + per_stored};
  }

  double per_magnitude, per_result, per_score;
};

struct ResultParts : AttentionParts {
  std::optional<RowStatistic> statistic;

  std::vector<Tensor*> operands() { return {&q, &k, &v}; }
};

/// Some queries of one head, in numbers of type T.
template <class T>
class Queries {
 public:
  Queries(const ResultParts& parts, const Setting& setting, const Box& block)
      : parts_(parts),
        native_(*setting.errors),
        bound_(setting.model, parts),
        block_(block),
        width_(block.extent[block.rank - 1]),
        strip_(parts, native_, block) {}

  std::optional<Tile> screen(Evaluator* mask, const Limits& limits, const Tensor& got, bool has_failed) {
    if (!strip_.compute(mask)) return std::nullopt;
    const Index count = block_.size();
    const Array<T> y = allocate<T>(count);
    const Array<T> errors = allocate<T>(count);
    const Array<T> outputs = allocate<T>(count);
    const Array<T> shares = allocate<T>(count);
    parts_.statistic ? summarise(y.get(), errors.get()) : attend(y.get(), errors.get());
    native_.load_matrix(outputs.get(), rows_of(got, block_, strip_.rows.first), strip_.rows.count, width_);
    if (!native_.screen(limits, shares.get(), outputs.get(), {y.get(), errors.get()}, count).finite)
      return std::nullopt;

    for (Index i = 0, left = 0; i < count; ++i) {
      if (shares[i] >= 0 && shares[i] <= kComfortable) continue;
      const double miss = std::abs(static_cast<double>(outputs[i]) - y[i]);
      const double granted = limits.ulps * ulp(got.dtype(), y[i]);
      if (!parts_.statistic) {
        errors[i] = static_cast<T>(
            raised(i / width_, i % width_, std::abs(y[i]), (miss / kComfortable - granted) / limits.granted));
      }
      if (!(miss <= granted + limits.granted * errors[i]) && ++left > kMostLeft) {
        if (!has_failed) return std::nullopt;
        if (!parts_.statistic) estimate_errors(i + 1, y.get(), errors.get());
        break;
      }
    }
    return tile_of(y, errors);
  }

 private:
  /// From `first` on, each element gets the bound of the first in its row, apart from its own result's share.
  void estimate_errors(Index first, const T* y, T* errors) {
    double bound = 0;
    for (Index i = first; i < block_.size(); ++i) {
      if (i == first || i % width_ == 0) bound = raised(i / width_, i % width_, 0, HUGE_VAL);
      errors[i] = static_cast<T>(bound + bound_.relative() * std::abs(y[i]));
    }
  }

  void attend(T* y, T* errors) {
    const Span keys = strip_.keys;
    const Factor columns = by_column(rows_of(parts_.v, block_, keys.first));
    values_ = allocate<T>(width_ * keys.count);
    native_.load_matrix(values_.get(), columns, width_, keys.count);
    strip_.multiply(y, strip_.matrix(), columns, width_, keys.count);
    const auto relative = static_cast<T>(bound_.relative());
    for (Index row = 0; row < strip_.rows.count; ++row) {
      const auto scale = static_cast<T>(1 / strip_.summaries[row].weights.total);
      for (Index i = row * width_; i < (row + 1) * width_; ++i) {
        y[i] *= scale;
        errors[i] = relative * std::abs(y[i]);
      }
    }
  }

  void summarise(T* y, T* errors) const {
    for (Index row = 0; row < strip_.rows.count; ++row) {
      const auto& summary = strip_.summaries[row];
      const auto [value, error] = bound_.of(*parts_.statistic, summary.weights, summary.score);
      std::fill_n(y + row * width_, width_, static_cast<T>(value));
      std::fill_n(errors + row * width_, width_, static_cast<T>(error));
    }
  }

  /// Takes in keys, those around the peak first, until the bound reaches `wanted` or none are left.
  double raised(Index row, Index column, double y, double wanted) {
    const auto& [seen, weights, score] = strip_.summaries[row];
    T* p = &strip_.weights[row * strip_.keys.count + seen.first];
    const T* v = &values_[column * strip_.keys.count + seen.first];
    p[weights.peak_at] = 0;
    const double scale = 1 / weights.total;
    const double peak_term = std::abs(v[weights.peak_at]) * scale;
    TermSums others{0, 0};
    double bound = bound_.of(y, peak_term, score, others);
    Index first = weights.peak_at / kKeysAtOnce * kKeysAtOnce;
    for (Index done = 0; done < seen.count && bound < wanted;) {
      const Index count = std::min(kKeysAtOnce, seen.count - first);
      const TermSums more = native_.term_sums(p + first, v + first, count);
      if (!std::isfinite(more.squares)) break;
      others = {others.magnitudes + more.magnitudes * scale, others.squares + more.squares * scale * scale};
      bound = bound_.of(y, peak_term, score, others);
      done += count;
      first = first + count < seen.count ? first + count : 0;
    }
    return bound;
  }

  const ResultParts& parts_;
  const NativeArithmetic& native_;
  LowerBound bound_;
  Box block_;
  Index width_;
  WeightRows<T> strip_;
  Array<T> values_;  ///< [width × keys]
};

}  // namespace
}  // namespace attention_shortcuts

std::shared_ptr<const Shortcut> attention_shortcut(const Expr& formula, const AttentionParts& parts,
                                                   std::optional<RowStatistic> statistic) {
  using namespace attention_shortcuts;  // NOLINT(google-build-using-namespace)
  Shape scores = formula.shape();
  scores.back() = parts.k.extent(-2);
  if (!suits(parts, scores)) return nullptr;
  return std::make_shared<StripShortcut<Queries, ResultParts>>(formula, ResultParts{parts, statistic}, scores,
                                                               strip_height(parts));
}

}  // namespace opcheck
