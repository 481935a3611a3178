#pragma once

// What attention's shortcuts share: the weights of a strip of queries, and the shares of the budget.

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "ops/attention_shortcuts/shortcuts.hpp"
#include "reference/shortcut.hpp"
#include "reference/sum_error.hpp"

namespace opcheck::attention_shortcuts {

/// With more elements than this beyond all that can be shown, a block is left to the formula.
constexpr Index kMostLeft = 8;

struct Span {
  Index first;
  Index count;
};

template <class T>
using Array = std::shared_ptr<T[]>;

template <class T>
Array<T> allocate(Index count) {
  return std::reinterpret_pointer_cast<T[]>(allocate_bytes(count * sizeof(T)));
}

template <class T>
Tile tile_of(const Array<T>& values, const Array<T>& errors) {
  return {std::reinterpret_pointer_cast<std::byte[]>(values),
          std::reinterpret_pointer_cast<std::byte[]>(errors)};
}

inline Factor by_column(Factor matrix) {
  std::swap(matrix.lines, matrix.terms);
  return matrix;
}

/// The matrix of `tensor` that belongs to the head of `box`, from a row on.
inline Factor rows_of(const Tensor& tensor, const Box& box, Index first) {
  Box own = box.projected(tensor.shape());
  own.start[own.rank - 2] = first;
  own.start[own.rank - 1] = 0;
  const Shape& strides = tensor.strides();
  const Index width = size_of(tensor.dtype());
  return {tensor.data() + own.offset(strides.data()) * width,
          tensor.dtype(),
          width,
          {strides.end()[-2], nullptr},
          {strides.back(), nullptr}};
}

/// Relative errors that the formula's budget grants at the least.
struct Shares {
  Shares(const ErrorModel& model, const AttentionParts& parts)
      : model_(model), tensor_core_(runs_on_tensor_cores(parts.dtype)) {
    per_exponential = model.roundoff * model.function;
    per_term = model.roundoff * model.sum_magnitude;
    per_total = per_exponential + per_term + model.roundoff * sum_growth(model, parts.k.extent(-2), false);
    per_stored = is_16_bit_float(parts.dtype) ? model.storage * ulp(parts.dtype, 1) : 0;
  }

  [[nodiscard]] double per_product(Index terms) const {
    return model_.roundoff * sum_growth(model_, terms, tensor_core_);
  }

  double per_exponential, per_term, per_total, per_stored;

 private:
  ErrorModel model_;
  bool tensor_core_;
};

/// exp(score - peak) for some queries of one head, over the keys that any of them sees.
template <class T>
class WeightRows {
 public:
  struct Summary {
    Span seen;  ///< Within `keys`
    Weights weights;
    double score;  ///< The peak, without its mask
  };

  /// `box` gives the head and the queries.
  WeightRows(const AttentionParts& parts, const NativeArithmetic& native, const Box& box)
      : rows{box.start[box.rank - 2], box.extent[box.rank - 2]}, parts_(parts), native_(native), box_(box) {
    const Span last = seen_by(rows.count - 1);
    keys.first = seen_by(0).first;
    keys.count = last.first + last.count - keys.first;
  }

  /// False if a row has no finite total.
  bool compute(Evaluator* mask) {
    if (keys.count <= 0) return false;
    weights = allocate<T>(rows.count * keys.count);
    multiply(weights.get(), rows_of(parts_.q, box_, rows.first), rows_of(parts_.k, box_, keys.first),
             keys.count, parts_.q.extent(-1));

    constexpr Index kMaskElements = 4096;
    Box part = box_;
    part.start[part.rank - 1] = keys.first;
    part.extent[part.rank - 1] = keys.count;
    const Index mask_rows = divide_up(kMaskElements, keys.count);
    Buffer masks;
    summaries.reserve(rows.count);
    for (Index row = 0; row < rows.count; ++row) {
      if (mask != nullptr && row % mask_rows == 0) {
        part.start[part.rank - 2] = rows.first + row;
        part.extent[part.rank - 2] = std::min(mask_rows, rows.count - row);
        masks = mask->evaluate(part).value;
      }
      if (!weigh(row,
                 masks ? reinterpret_cast<const T*>(masks.get()) + row % mask_rows * keys.count : nullptr))
        return false;
    }
    return true;
  }

  /// A product with a line of `a` for each query.
  void multiply(T* result, const Factor& a, const Factor& b, Index columns, Index terms) const {
    native_.multiply({result, nullptr, a, b, rows.count, columns, terms, false,
                      allocate<T>(rows.count * kProductDepth).get()});
  }

  [[nodiscard]] Factor matrix() const { return native_.rows_at(weights.get(), keys.count); }

  Span rows;
  Span keys{};
  Array<T> weights;  ///< [rows × keys]
  std::vector<Summary> summaries;

 private:
  [[nodiscard]] Span seen_by(Index row) const {
    const auto query = static_cast<double>(rows.first + row);
    const auto all = static_cast<double>(parts_.k.extent(-2));
    const double first = std::clamp(std::ceil(query - parts_.band.before), 0.0, all);
    const double end = std::clamp(std::floor(query + parts_.band.after) + 1, first, all);
    return {static_cast<Index>(first), static_cast<Index>(end - first)};
  }

  bool weigh(Index row, const T* mask) {
    Span seen = seen_by(row);
    seen.first -= keys.first;
    if (seen.count == 0) return false;
    T* scores = &weights[row * keys.count];
    const T* added = mask != nullptr ? mask + seen.first : nullptr;
    const Weights found = native_.weigh(scores + seen.first, parts_.scale, added, seen.count);
    if (!std::isfinite(found.total)) return false;
    std::fill(scores, scores + seen.first, T{0});
    std::fill(scores + seen.first + seen.count, scores + keys.count, T{0});
    const bool peak_is_plain = added == nullptr || added[found.peak_at] == 0;
    summaries.push_back({seen, found, peak_is_plain ? std::abs(found.peak) : 0});
    return true;
  }

  const AttentionParts& parts_;
  const NativeArithmetic& native_;
  Box box_;
};

/// Tall strips convert keys and values less often; short ones skip more of what a band hides.
inline Index strip_height(const AttentionParts& parts) {
  constexpr Index kMostScores = 1 << 20;
  constexpr Index kFewestRows = 24;
  constexpr Index kMostRows = 264;
  const Index keys = parts.k.extent(-2);
  const bool banded = std::isfinite(parts.band.before) || std::isfinite(parts.band.after);
  return std::clamp(std::min(kMostScores / keys, banded ? keys / 5 : kMostRows), kFewestRows, kMostRows);
}

/// Screens each block with a Screen<float> or a Screen<double>. Parts::operands() lists what autocast rounds.
template <template <class> class Screen, class Parts>
class StripShortcut final : public Shortcut {
 public:
  StripShortcut(const Expr& formula, Parts parts, const Shape& scores, Index block_rows)
      : Shortcut(formula),
        parts_(std::move(parts)),
        whole_(Box::whole(formula.shape())),
        block_rows_(block_rows) {
    if (parts_.mask) mask_.emplace(broadcast(*parts_.mask, scores));
  }

  [[nodiscard]] Partition blocks() const override {
    PerAxis block{};
    block[whole_.rank - 1] = whole_.extent[whole_.rank - 1];
    block[whole_.rank - 2] = block_rows_;
    return {whole_, block};
  }

  [[nodiscard]] std::optional<Tile> screen(const Setting& setting, const Limits& limits, const Box& block,
                                           const Tensor& got, bool has_failed) const override {
    ThreadPool alone(1);
    Setting values_only;
    values_only.arithmetic = setting.arithmetic;
    values_only.operand_dtype = setting.operand_dtype;
    const Parts& parts = setting.operand_dtype ? cast_to(*setting.operand_dtype) : parts_;
    std::optional<Computation> masking;
    std::optional<Evaluator> evaluator;
    Evaluator* mask = mask_ ? &evaluator.emplace(masking.emplace(*mask_, values_only, alone)) : nullptr;
    if (setting.arithmetic->width() == sizeof(float))
      return Screen<float>(parts, setting, block).screen(mask, limits, got, has_failed);
    return Screen<double>(parts, setting, block).screen(mask, limits, got, has_failed);
  }

 private:
  const Parts& cast_to(DType dtype) const {
    const std::scoped_lock lock(casting_);
    if (const auto known = cast_.find(dtype); known != cast_.end()) return known->second;
    Parts parts = parts_;
    for (Tensor* operand : parts.operands()) {
      if (!holds(dtype, operand->dtype())) *operand = operand->converted(dtype);
    }
    return cast_.emplace(dtype, std::move(parts)).first->second;
  }

  Parts parts_;
  mutable std::mutex casting_;
  mutable std::map<DType, Parts> cast_;  ///< As autocast leaves them
  Box whole_;
  Index block_rows_;
  std::optional<Program> mask_;
};

/// Whether the shapes suit a shortcut, and are large enough to gain by one.
inline bool suits(const AttentionParts& parts, const Shape& scores) {
  constexpr Index kFewestScores = 1 << 14;
  return parts.q.extent(-2) == scores.end()[-2] && parts.q.extent(-1) > 0 && parts.v.extent(-1) > 0 &&
         !std::isnan(parts.band.before + parts.band.after) && element_count(scores) >= kFewestScores;
}

}  // namespace opcheck::attention_shortcuts
