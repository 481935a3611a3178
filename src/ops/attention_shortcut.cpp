#include "ops/attention_shortcut.hpp"

#include <algorithm>
#include <cmath>

#include "reference/shortcut.hpp"
#include "reference/sum_error.hpp"

namespace opcheck {
namespace {

constexpr Index kFewestScores = 1 << 14;

/// An element's budget is raised until it uses no more than this share of it.
constexpr double kComfortable = 0.5;

/// With more elements than this beyond all that can be shown, a block is left to the formula.
constexpr Index kMostLeft = 8;

constexpr Index kKeysAtOnce = 256;

struct Span {
  Index first;
  Index count;
};

/// The part of the formula's budget that sums over some of the keys prove. With terms t = p·v:
struct LowerBound {
  LowerBound(const ErrorModel& model, const AttentionParts& parts) {
    const bool tensor_core = is_float(parts.dtype) && size_of(parts.dtype) <= 2;
    const Index keys = parts.k.extent(-2);
    // Each weight has the errors of its exponential and of their sum; the product adds its own.
    per_magnitude =
        model.roundoff * (2 * model.function + 2 * model.sum_magnitude + sum_growth(model, keys, false));
    per_total = model.roundoff * (model.function + model.sum_magnitude + sum_growth(model, keys, false));
    per_result = model.roundoff * sum_growth(model, keys, tensor_core);
    per_score = model.roundoff * sum_growth(model, parts.q.extent(-1), tensor_core);
    per_stored = is_16_bit_float(parts.dtype) ? model.storage * ulp(parts.dtype, 1) : 0;
  }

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

  double per_magnitude, per_total, per_result, per_score, per_stored;
};

/// Some queries of one head, in numbers of type T.
template <class T>
class Queries {
 public:
  Queries(const AttentionParts& parts, const Setting& setting, const Box& block)
      : parts_(parts),
        native_(*setting.errors),
        bound_(setting.model, parts),
        block_(block),
        rows_{block.start[block.rank - 2], block.extent[block.rank - 2]},
        width_(block.extent[block.rank - 1]) {
    const Span last = seen_by(rows_.count - 1);
    keys_.first = seen_by(0).first;
    keys_.count = last.first + last.count - keys_.first;
  }

  std::optional<Tile> screen(Evaluator* mask, const Limits& limits, const Tensor& got) {
    if (keys_.count <= 0) return std::nullopt;
    workspace_ = allocate(rows_.count * kProductDepth);
    weights_ = allocate(rows_.count * keys_.count);
    native_.multiply({weights_.get(), nullptr, rows_of(parts_.q, rows_.first), rows_of(parts_.k, keys_.first),
                      rows_.count, keys_.count, parts_.q.extent(-1), false, workspace_.get()});
    if (!weigh(mask)) return std::nullopt;

    const Index count = rows_.count * width_;
    const Array y = allocate(count);
    const Array errors = allocate(count);
    const Array outputs = allocate(count);
    const Array shares = allocate(count);
    parts_.statistic ? summarise(y.get(), errors.get()) : attend(y.get(), errors.get());
    native_.load_matrix(outputs.get(), rows_of(got, rows_.first), rows_.count, width_);
    if (!native_.screen(limits, shares.get(), outputs.get(), {y.get(), errors.get()}, count).finite)
      return std::nullopt;

    for (Index i = 0, left = 0; i < count; ++i) {
      if (shares[i] >= 0 && shares[i] <= kComfortable) continue;
      const double miss = std::abs(static_cast<double>(outputs[i]) - y[i]);
      const double granted = limits.ulps * ulp(got.dtype(), y[i]);
      if (!parts_.statistic) {
        errors[i] = static_cast<T>(
            raised(i / width_, i % width_, std::abs(y[i]), (miss / kComfortable - granted) / limits.credit));
      }
      if (!(miss <= granted + limits.credit * errors[i]) && ++left > kMostLeft) return std::nullopt;
    }
    return Tile{std::reinterpret_pointer_cast<std::byte[]>(y),
                std::reinterpret_pointer_cast<std::byte[]>(errors)};
  }

 private:
  using Array = std::shared_ptr<T[]>;

  struct Summary {
    Span seen;  ///< Within the block's keys
    Weights weights;
    double score;  ///< The peak, without its mask
  };

  static Array allocate(Index count) {
    return std::reinterpret_pointer_cast<T[]>(allocate_bytes(count * sizeof(T)));
  }

  [[nodiscard]] Span seen_by(Index row) const {
    const auto query = static_cast<double>(rows_.first + row);
    const auto keys = static_cast<double>(parts_.k.extent(-2));
    const double first = std::clamp(std::ceil(query - parts_.band.before), 0.0, keys);
    const double end = std::clamp(std::floor(query + parts_.band.after) + 1, first, keys);
    return {static_cast<Index>(first), static_cast<Index>(end - first)};
  }

  /// This head's matrix in `tensor`, from a row on.
  [[nodiscard]] Factor rows_of(const Tensor& tensor, Index first) const {
    Box box = block_.projected(tensor.shape());
    box.start[box.rank - 2] = first;
    box.start[box.rank - 1] = 0;
    const Shape& strides = tensor.strides();
    const Index width = size_of(tensor.dtype());
    return {tensor.data() + box.offset(strides.data()) * width,
            tensor.dtype(),
            width,
            {strides.end()[-2], nullptr},
            {strides.back(), nullptr}};
  }

  /// Turns the scores into weights that are not yet divided by their total.
  bool weigh(Evaluator* mask) {
    constexpr Index kMaskElements = 4096;
    Box part = block_;
    part.start[part.rank - 1] = keys_.first;
    part.extent[part.rank - 1] = keys_.count;
    const Index mask_rows = divide_up(kMaskElements, keys_.count);
    Buffer masks;
    summaries_.reserve(rows_.count);
    for (Index row = 0; row < rows_.count; ++row) {
      if (mask != nullptr && row % mask_rows == 0) {
        part.start[part.rank - 2] = rows_.first + row;
        part.extent[part.rank - 2] = std::min(mask_rows, rows_.count - row);
        masks = mask->evaluate(part).value;
      }
      Span seen = seen_by(row);
      seen.first -= keys_.first;
      if (seen.count == 0) return false;
      T* scores = &weights_[row * keys_.count];
      const T* added =
          masks ? reinterpret_cast<const T*>(masks.get()) + row % mask_rows * keys_.count + seen.first
                : nullptr;
      const Weights weights = native_.weigh(scores + seen.first, parts_.scale, added, seen.count);
      if (!std::isfinite(weights.total)) return false;
      std::fill(scores, scores + seen.first, T{0});
      std::fill(scores + seen.first + seen.count, scores + keys_.count, T{0});
      const bool peak_is_plain = added == nullptr || added[weights.peak_at] == 0;
      summaries_.push_back({seen, weights, peak_is_plain ? std::abs(weights.peak) : 0});
    }
    return true;
  }

  void attend(T* y, T* errors) {
    values_ = allocate(width_ * keys_.count);
    Factor by_column = rows_of(parts_.v, keys_.first);
    std::swap(by_column.lines, by_column.terms);
    native_.load_matrix(values_.get(), by_column, width_, keys_.count);
    native_.multiply({y, nullptr, native_.rows_at(weights_.get(), keys_.count), by_column, rows_.count,
                      width_, keys_.count, false, workspace_.get()});
    const auto relative = static_cast<T>(bound_.relative());
    for (Index row = 0; row < rows_.count; ++row) {
      const auto scale = static_cast<T>(1 / summaries_[row].weights.total);
      for (Index i = row * width_; i < (row + 1) * width_; ++i) {
        y[i] *= scale;
        errors[i] = relative * std::abs(y[i]);
      }
    }
  }

  void summarise(T* y, T* errors) const {
    for (Index row = 0; row < rows_.count; ++row) {
      const auto [value, error] =
          bound_.of(*parts_.statistic, summaries_[row].weights, summaries_[row].score);
      std::fill_n(y + row * width_, width_, static_cast<T>(value));
      std::fill_n(errors + row * width_, width_, static_cast<T>(error));
    }
  }

  /// Takes in keys, those around the peak first, until the bound reaches `wanted` or none are left.
  double raised(Index row, Index column, double y, double wanted) {
    const auto& [seen, weights, score] = summaries_[row];
    T* p = &weights_[row * keys_.count + seen.first];
    const T* v = &values_[column * keys_.count + seen.first];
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

  const AttentionParts& parts_;
  const NativeArithmetic& native_;
  LowerBound bound_;
  Box block_;
  Span rows_;
  Index width_;
  Span keys_{};    ///< Those that any of the rows sees
  Array weights_;  ///< [rows × keys]
  Array values_;   ///< [width × keys]
  Array workspace_;
  std::vector<Summary> summaries_;
};

class AttentionShortcut final : public Shortcut {
 public:
  AttentionShortcut(const Expr& formula, AttentionParts parts, const Shape& scores)
      : Shortcut(formula), parts_(std::move(parts)), whole_(Box::whole(formula.shape())) {
    if (parts_.mask) mask_.emplace(broadcast(*parts_.mask, scores));
  }

  // Tall blocks convert keys and values less often; short ones skip more of what a band hides.
  [[nodiscard]] Partition blocks() const override {
    constexpr Index kMostScores = 1 << 20;
    constexpr Index kFewestRows = 24;
    constexpr Index kMostRows = 264;
    const Index keys = parts_.k.extent(-2);
    const bool banded = std::isfinite(parts_.band.before) || std::isfinite(parts_.band.after);
    PerAxis block{};
    block[whole_.rank - 1] = whole_.extent[whole_.rank - 1];
    block[whole_.rank - 2] =
        std::clamp(std::min(kMostScores / keys, banded ? keys / 5 : kMostRows), kFewestRows, kMostRows);
    return {whole_, block};
  }

  [[nodiscard]] std::optional<Tile> screen(const Setting& setting, const Limits& limits, const Box& block,
                                           const Tensor& got) const override {
    ThreadPool alone(1);
    Setting values_only;
    values_only.arithmetic = setting.arithmetic;
    std::optional<Computation> masking;
    std::optional<Evaluator> evaluator;
    Evaluator* mask = mask_ ? &evaluator.emplace(masking.emplace(*mask_, values_only, alone)) : nullptr;
    if (setting.arithmetic->width() == sizeof(float))
      return Queries<float>(parts_, setting, block).screen(mask, limits, got);
    return Queries<double>(parts_, setting, block).screen(mask, limits, got);
  }

 private:
  AttentionParts parts_;
  Box whole_;
  std::optional<Program> mask_;
};

}  // namespace

std::shared_ptr<const Shortcut> attention_shortcut(const Expr& formula, const AttentionParts& parts) {
  Shape scores = formula.shape();
  scores.back() = parts.k.extent(-2);
  const bool plain = parts.q.extent(-2) == scores.end()[-2] && parts.q.extent(-1) > 0 &&
                     parts.v.extent(-1) > 0 && !std::isnan(parts.band.before + parts.band.after);
  if (!plain || element_count(scores) < kFewestScores) return nullptr;
  return std::make_shared<AttentionShortcut>(formula, parts, scores);
}

}  // namespace opcheck
