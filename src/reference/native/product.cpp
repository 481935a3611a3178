// The reference's matrix product. It is not a library's, because oneDNN's and Eigen's are under test, and
// because its partial sums bound the budget from below at almost no cost.

#include "reference/native/factors.hpp"

namespace opcheck::OPCHECK_ISA {
namespace {

// A strip of kRows by kVectors accumulators fills most of the vector registers.
constexpr int kRows = 6;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kVectors = 4;
#else
constexpr int kVectors = 2;
#endif

template <class T>
constexpr Count kPanelWidth = kVectors* kLanes<T>;

// A strip of a stays in the first-level cache, and the packed columns of b in the second.
constexpr Count kPackedColumns = 128;

/// The first block of terms shows this many of its partial sums, and each later one its last.
constexpr Count kFirstPeaks = 4;

/// fp32 sums whose error matters start afresh after this many terms, which keeps it far below a kernel's
/// budget.
constexpr Count kShortSum = 64;

template <class T>
constexpr DType kOwnDType = sizeof(T) == sizeof(float) ? DType::fp32 : DType::fp64;

template <class T>
struct Strip {
  T* result;
  T* peaks;
  Count stride;
  const T* a;
  Count a_stride;
  const T* panel;
  Count depth;
  bool continues;
};

template <int kHeight, class Visit>
[[gnu::always_inline]] inline void for_each_sum(Visit visit) {
#pragma GCC unroll 6
  for (int row = 0; row < kHeight; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) visit(row, v);
  }
}

template <class T, int kHeight>
[[gnu::flatten, gnu::always_inline]] inline void multiply_strip(const Strip<T> strip) {
  using V = Vector<T>;
  const auto at = [&](T* array, int row, int v) { return array + row * strip.stride + v * kLanes<T>; };
  V sums[kHeight][kVectors] = {};
  for_each_sum<kHeight>([&](int row, int v) {
    __builtin_prefetch(at(strip.result, row, v));
    if (strip.peaks != nullptr) __builtin_prefetch(at(strip.peaks, row, v));
  });
  const bool is_short = sizeof(T) == sizeof(float) && strip.peaks != nullptr;
  const Count stage = is_short                                     ? kShortSum
                      : strip.peaks != nullptr && !strip.continues ? strip.depth / kFirstPeaks + 1
                                                                   : strip.depth;
  Count k = 0;
  do {
    const bool has_peaks = strip.continues || k > 0;
#pragma GCC unroll 4
    for (const Count end = smaller(k + stage, strip.depth); k < end; ++k) {
      V b[kVectors];
      for (int v = 0; v < kVectors; ++v) b[v] = read<V>(strip.panel + k * kPanelWidth<T> + v * kLanes<T>);
      for_each_sum<kHeight>(
          [&](int row, int v) { sums[row][v] += strip.a[row * strip.a_stride + k] * b[v]; });
    }
    if (is_short ? has_peaks : strip.continues)
      for_each_sum<kHeight>([&](int row, int v) { sums[row][v] += read<V>(at(strip.result, row, v)); });
    if (strip.peaks == nullptr) break;
    for_each_sum<kHeight>([&](int row, int v) {
      T* peak = at(strip.peaks, row, v);
      write(peak, has_peaks ? larger(read<V>(peak), magnitude(sums[row][v])) : magnitude(sums[row][v]));
    });
    if (is_short && k < strip.depth) {
      for_each_sum<kHeight>([&](int row, int v) {
        write(at(strip.result, row, v), sums[row][v]);
        sums[row][v] = V{};
      });
    }
  } while (k < strip.depth);
  for_each_sum<kHeight>([&](int row, int v) { write(at(strip.result, row, v), sums[row][v]); });
}

template <class T, int kHeight = kRows>
[[gnu::noinline]] void multiply_rows(const Strip<T>& strip, Count rows) {
  if (rows >= kHeight) return multiply_strip<T, kHeight>(strip);
  if constexpr (kHeight > 1) multiply_rows<T, kHeight - 1>(strip, rows);
}

/// For the last columns, which do not fill a panel.
template <class T>
void multiply_edge(const Strip<T>& strip, Count rows, Count width) {
  T result[kRows * kPanelWidth<T>] = {};
  T peaks[kRows * kPanelWidth<T>] = {};
  const auto copy = [&](T* to, Count to_stride, const T* from, Count from_stride) {
    for (Count row = 0; row < rows && to != nullptr && from != nullptr; ++row)
      __builtin_memcpy(to + row * to_stride, from + row * from_stride, width * sizeof(T));
  };
  if (strip.continues) {
    copy(result, kPanelWidth<T>, strip.result, strip.stride);
    copy(peaks, kPanelWidth<T>, strip.peaks, strip.stride);
  }
  multiply_rows<T>({result, strip.peaks != nullptr ? peaks : nullptr, kPanelWidth<T>, strip.a, strip.a_stride,
                    strip.panel, strip.depth, strip.continues},
                   rows);
  copy(strip.result, strip.stride, result, kPanelWidth<T>);
  copy(strip.peaks, strip.stride, peaks, kPanelWidth<T>);
}

/// Lays out columns of b as panels of [terms × kPanelWidth], the last padded with zeros.
template <class T>
void pack(T* packed, const StoredProduct& product, Range columns, Range terms) {
  constexpr Count kWidth = kPanelWidth<T>;
  if (runs_along_terms(product.b, product.columns, product.terms)) {
    for (Count j = 0; j < columns.count; j += kWidth) {
      T* panel = packed + j * terms.count;
      const Count width = smaller(kWidth, columns.count - j);
      if (width < kWidth) __builtin_memset(panel, 0, terms.count * kWidth * sizeof(T));
      load_transposing(panel, kWidth, product.b, {columns.first + j, width}, terms);
    }
    return;
  }
  alignas(64) T line[kPackedColumns] = {};
  for (Count k = 0; k < terms.count; ++k) {
    load_line(line, transposed(product.b), terms.first + k, columns);
    for (Count j = 0; j < columns.count; j += kWidth)
      __builtin_memcpy(packed + j * terms.count + k * kWidth, line + j, kWidth * sizeof(T));
  }
}

/// The rows of a for one block of terms: in place if they can be, or else converted when first needed.
template <class T>
class Rows {
 public:
  Rows(const StoredProduct& product, Range terms)
      : a_(product.a), rows_(product.rows), terms_(terms), buffer_(static_cast<T*>(product.workspace)) {
    const bool aligned = reinterpret_cast<std::uintptr_t>(a_.data) % sizeof(T) == 0;
    if (a_.dtype == kOwnDType<T> && aligned && is_contiguous(a_.terms) && a_.lines.offsets == nullptr) {
      first_ = static_cast<const T*>(a_.data) + terms.first;
      stride_ = a_.lines.stride;
      ready_ = rows_;
    } else if (!runs_along_terms(a_, product.rows, product.terms)) {
      load_transposing(buffer_, stride_, transposed(a_), terms, {0, rows_});
      ready_ = rows_;
    }
  }

  [[nodiscard]] Count stride() const { return stride_; }

  /// Also points `next` at the strip after this one, if that has yet to be read.
  const T* strip(Count row, Lookahead& next) {
    const Count end = smaller(row + kRows, rows_);
    if (ready_ < end) next = Lookahead(a_, {end, smaller<Count>(kRows, rows_ - end)}, terms_);
    for (; ready_ < end; ++ready_) load_line(buffer_ + ready_ * stride_, a_, ready_, terms_);
    return first_ + row * stride_;
  }

 private:
  const Factor& a_;
  Count rows_;
  Range terms_;
  T* buffer_;
  const T* first_ = buffer_;
  Count stride_ = terms_.count;
  Count ready_ = 0;
};

template <class T>
void multiply_blocked(const StoredProduct& product) {
  alignas(64) T packed[kProductDepth * kPackedColumns];
  const auto terms_from = [&](Count first) {
    return Range{first, smaller(kProductDepth, product.terms - first)};
  };
  const auto columns_from = [&](Count first) {
    return Range{first, smaller(kPackedColumns, product.columns - first)};
  };
  for (Range terms = terms_from(0); terms.count > 0; terms = terms_from(terms.first + kProductDepth)) {
    Rows<T> a(product, terms);
    for (Count first = 0; first < product.columns; first += kPackedColumns) {
      const Range columns = columns_from(first);
      pack(packed, product, columns, terms);
      const Count panels = (columns.count + kPanelWidth<T> - 1) / kPanelWidth<T>;
      Lookahead next_b = first + kPackedColumns < product.columns
                             ? Lookahead(product.b, columns_from(first + kPackedColumns), terms)
                             : Lookahead(product.b, columns_from(0), terms_from(terms.first + kProductDepth));
      next_b.spread_over(panels * (product.rows / kRows) + 1);
      for (Count row = 0; row < product.rows; row += kRows) {
        Lookahead next_a;
        const T* rows = a.strip(row, next_a);
        next_a.spread_over(panels);
        const Count height = smaller<Count>(kRows, product.rows - row);
        for (Count j = 0; j < columns.count; j += kPanelWidth<T>) {
          next_a.advance();
          next_b.advance();
          const Count at = row * product.columns + first + j;
          const Strip<T> strip{static_cast<T*>(product.result) + at,
                               product.sizes != nullptr ? static_cast<T*>(product.sizes) + at : nullptr,
                               product.columns,
                               rows,
                               a.stride(),
                               packed + j * terms.count,
                               terms.count,
                               product.continues || terms.first > 0};
          if (const Count width = columns.count - j; width < kPanelWidth<T>) {
            multiply_edge(Strip<T>(strip), height, width);
          } else {
            // Inlined, whole strips share the work on their addresses. The copies keep `strip` in registers.
            height == kRows ? multiply_strip<T, kRows>(strip) : multiply_rows(Strip<T>(strip), height);
          }
        }
      }
    }
  }
}

template <class T>
void add_dot(T& result, T* magnitudes, const T* a, const T* b, Count n) {
  constexpr int kChains = 4;
  Vector<T> sums[kChains] = {};
  Vector<T> sizes[kChains] = {};
  const auto add = [&](int chain, Vector<T> term) {
    sums[chain] += term;
    sizes[chain] += magnitude(term);
  };
  Count k = 0;
  while (k + kChains * kLanes<T> <= n) {
    for (int chain = 0; chain < kChains; ++chain, k += kLanes<T>)
      add(chain, read<Vector<T>>(a + k) * read<Vector<T>>(b + k));
  }
  for (; k + kLanes<T> <= n; k += kLanes<T>) add(0, read<Vector<T>>(a + k) * read<Vector<T>>(b + k));
  if (k < n) add(1, read_some(a + k, n - k) * read_some(b + k, n - k));
  const auto total = [](const Vector<T>* x) {
    return static_cast<T>(sum_of_lanes<T>((x[0] + x[1]) + (x[2] + x[3])));
  };
  result += total(sums);
  if (magnitudes != nullptr) *magnitudes += total(sizes);
}

constexpr Count kThin = 2;

/// For thin shapes, where packing would cost more than it saves.
template <class T>
void multiply_by_dots(const StoredProduct& product) {
  constexpr Count kPiece = 8192 / sizeof(T);
  const bool few_rows = product.rows <= product.columns;
  const Count few = few_rows ? product.rows : product.columns;
  const Count many = few_rows ? product.columns : product.rows;
  auto* result = static_cast<T*>(product.result);
  auto* sizes = static_cast<T*>(product.sizes);
  alignas(64) T held[kThin][kPiece];
  alignas(64) T passing[kPiece];
  for (Count first = 0; first < product.terms; first += kPiece) {
    const Range terms{first, smaller(kPiece, product.terms - first)};
    for (Count i = 0; i < few; ++i) load_line(held[i], few_rows ? product.a : product.b, i, terms);
    for (Count j = 0; j < many; ++j) {
      load_line(passing, few_rows ? product.b : product.a, j, terms);
      for (Count i = 0; i < few; ++i) {
        const Count at = few_rows ? i * many + j : j * few + i;
        add_dot(result[at], sizes != nullptr ? sizes + at : nullptr, held[i], passing, terms.count);
      }
    }
  }
}

}  // namespace

template <class T>
Sizes Kernels<T>::multiply(const StoredProduct& product) const {
  const bool thin = product.columns == 1 ||
                    (is_contiguous(product.b.terms) && smaller(product.rows, product.columns) <= kThin);
  if ((thin || product.terms == 0) && !product.continues) {
    const Count bytes = product.rows * product.columns * sizeof(T);
    __builtin_memset(product.result, 0, bytes);
    if (product.sizes != nullptr) __builtin_memset(product.sizes, 0, bytes);
  }
  thin ? multiply_by_dots<T>(product) : multiply_blocked<T>(product);
  return thin ? Sizes::magnitudes : Sizes::peaks;
}

template <class T>
Sizes Kernels<T>::multiply_sized(const Product& p, void* sizes, bool continues) const {
  const Factor a = rows_at(p.a, p.terms);
  const Factor b = p.b_transposed ? rows_at(p.b, p.terms) : transposed(rows_at(p.b, p.columns));
  return multiply({p.result, sizes, a, b, p.rows, p.columns, p.terms, continues, nullptr});
}

template <class T>
void Kernels<T>::multiply_add(const Product& product) const {
  multiply_sized(product, nullptr, true);
}

template <class T>
Factor Kernels<T>::rows_at(const void* numbers, Count length) const {
  return {numbers, kOwnDType<T>, sizeof(T), {length, nullptr}, {1, nullptr}};
}

template <class T>
void Kernels<T>::load_matrix(void* out, const Factor& from, Count lines, Count terms) const {
  auto* to = static_cast<T*>(out);
  if (!runs_along_terms(from, lines, terms))
    return load_transposing(to, terms, transposed(from), {0, terms}, {0, lines});
  for (Count line = 0; line < lines; ++line) load_line(to + line * terms, from, line, {0, terms});
}

template Sizes Kernels<float>::multiply(const StoredProduct&) const;
template Sizes Kernels<double>::multiply(const StoredProduct&) const;
template Sizes Kernels<float>::multiply_sized(const Product&, void*, bool) const;
template Sizes Kernels<double>::multiply_sized(const Product&, void*, bool) const;
template Factor Kernels<float>::rows_at(const void*, Count) const;
template Factor Kernels<double>::rows_at(const void*, Count) const;
template void Kernels<float>::multiply_add(const Product&) const;
template void Kernels<double>::multiply_add(const Product&) const;
template void Kernels<float>::load_matrix(void*, const Factor&, Count, Count) const;
template void Kernels<double>::load_matrix(void*, const Factor&, Count, Count) const;

}  // namespace opcheck::OPCHECK_ISA
