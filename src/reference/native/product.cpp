// The reference's matrix product. It is not a library's, because oneDNN's and Eigen's are under test, and
// because adding up the magnitudes of its block sums bounds Σ|t| from below at almost no cost.

#include "reference/native/kernels.hpp"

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
template <class T>
constexpr Count kDepth = 1024 / sizeof(T);
constexpr Count kPackedColumns = 128;

template <class T>
struct Block {
  T* result;
  T* magnitude;
  Count result_stride;
  const T* a;
  Count a_stride;
  const T* panel;
  Count depth;
  Count width;
};

template <class T>
void add_to(T* target, Vector<T> lanes, Count count) {
  if (count >= kLanes<T>) return write(target, read<Vector<T>>(target) + lanes);
  for (Count i = 0; i < count; ++i) target[i] += lanes[i];
}

template <class T, int kHeight>
void multiply_strip(const Block<T>& block) {
  Vector<T> sums[kHeight][kVectors] = {};
  for (int row = 0; row < kHeight; ++row) {
    __builtin_prefetch(block.result + row * block.result_stride);
    if (block.magnitude != nullptr) __builtin_prefetch(block.magnitude + row * block.result_stride);
  }
#pragma GCC unroll 4
  for (Count k = 0; k < block.depth; ++k) {
    Vector<T> b[kVectors];
    for (int v = 0; v < kVectors; ++v)
      b[v] = read<Vector<T>>(block.panel + k * kPanelWidth<T> + v * kLanes<T>);
    for (int row = 0; row < kHeight; ++row) {
      const T a = block.a[row * block.a_stride + k];
      for (int v = 0; v < kVectors; ++v) sums[row][v] += a * b[v];
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kHeight; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const Count at = row * block.result_stride + v * kLanes<T>;
      const Count count = block.width - v * kLanes<T>;
      add_to<T>(block.result + at, sums[row][v], count);
      if (block.magnitude != nullptr) add_to<T>(block.magnitude + at, magnitude(sums[row][v]), count);
    }
  }
}

template <class T, int kHeight = kRows>
void multiply_rows(const Block<T>& block, Count rows) {
  if (rows >= kHeight) return multiply_strip<T, kHeight>(block);
  if constexpr (kHeight > 1) multiply_rows<T, kHeight - 1>(block, rows);
}

template <class T>
void transpose_4_by_4(T* to, Count to_stride, const T* from, Count from_stride) {
  using Four [[gnu::vector_size(4 * sizeof(T))]] = T;
  Four r[4];
  for (int i = 0; i < 4; ++i) __builtin_memcpy(&r[i], from + i * from_stride, sizeof(Four));
  const Four pairs[4] = {{r[0][0], r[1][0], r[0][2], r[1][2]},
                         {r[0][1], r[1][1], r[0][3], r[1][3]},
                         {r[2][0], r[3][0], r[2][2], r[3][2]},
                         {r[2][1], r[3][1], r[2][3], r[3][3]}};
  for (int i = 0; i < 2; ++i) {
    const Four low = {pairs[i][0], pairs[i][1], pairs[i + 2][0], pairs[i + 2][1]};
    const Four high = {pairs[i][2], pairs[i][3], pairs[i + 2][2], pairs[i + 2][3]};
    __builtin_memcpy(to + i * to_stride, &low, sizeof low);
    __builtin_memcpy(to + (i + 2) * to_stride, &high, sizeof high);
  }
}

/// Lays out `width` columns of b as [depth × kPanelWidth], padded with zeros.
template <class T>
void pack_panel(T* panel, const Product& product, Count first_term, Count depth, Count first_column,
                Count width) {
  const Count term_stride = product.b_transposed ? 1 : product.columns;
  const Count column_stride = product.b_transposed ? product.terms : 1;
  const T* b = static_cast<const T*>(product.b) + first_term * term_stride + first_column * column_stride;
  Count k = 0;
  if (width == kPanelWidth<T> && product.b_transposed) {
    for (; k + 4 <= depth; k += 4) {
      for (Count j = 0; j < kPanelWidth<T>; j += 4) {
        transpose_4_by_4(panel + k * kPanelWidth<T> + j, kPanelWidth<T>, b + j * column_stride + k,
                         column_stride);
      }
    }
  } else if (width == kPanelWidth<T>) {
    for (; k < depth; ++k)
      __builtin_memcpy(panel + k * kPanelWidth<T>, b + k * term_stride, kPanelWidth<T> * sizeof(T));
  }
  for (; k < depth; ++k) {
    for (Count j = 0; j < kPanelWidth<T>; ++j) {
      panel[k * kPanelWidth<T> + j] = j < width ? b[k * term_stride + j * column_stride] : T{0};
    }
  }
}

template <class T>
void multiply_blocked(const Product& product) {
  alignas(64) T packed[kDepth<T> * kPackedColumns];
  for (Count term = 0; term < product.terms; term += kDepth<T>) {
    const Count depth = smaller(kDepth<T>, product.terms - term);
    for (Count first = 0; first < product.columns; first += kPackedColumns) {
      const Count columns = smaller(kPackedColumns, product.columns - first);
      for (Count j = 0; j < columns; j += kPanelWidth<T>) {
        pack_panel(packed + j * depth, product, term, depth, first + j, smaller(kPanelWidth<T>, columns - j));
      }
      for (Count row = 0; row < product.rows; row += kRows) {
        for (Count j = 0; j < columns; j += kPanelWidth<T>) {
          const Count at = row * product.columns + first + j;
          T* magnitudes = product.magnitude != nullptr ? static_cast<T*>(product.magnitude) + at : nullptr;
          const Block<T> block{static_cast<T*>(product.result) + at,
                               magnitudes,
                               product.columns,
                               static_cast<const T*>(product.a) + row * product.terms + term,
                               product.terms,
                               packed + j * depth,
                               depth,
                               columns - j};
          multiply_rows(block, product.rows - row);
        }
      }
    }
  }
}

/// For thin shapes, where packing would cost more than it saves.
template <class T>
void multiply_by_dots(const Product& product) {
  const Count terms = product.terms;
  for (Count column = 0; column < product.columns; ++column) {
    for (Count row = 0; row < product.rows; ++row) {
      const T* a = static_cast<const T*>(product.a) + row * terms;
      const T* b = static_cast<const T*>(product.b) + column * terms;
      Vector<T> sum{};
      Vector<T> magnitudes{};
      const auto add = [&](Vector<T> term) {
        sum += term;
        magnitudes += magnitude(term);
      };
      Count k = 0;
      for (; k + kLanes<T> <= terms; k += kLanes<T>) add(read<Vector<T>>(a + k) * read<Vector<T>>(b + k));
      if (k < terms) add(read_some(a + k, terms - k) * read_some(b + k, terms - k));
      const Count at = row * product.columns + column;
      static_cast<T*>(product.result)[at] += static_cast<T>(sum_of_lanes<T>(sum));
      if (product.magnitude != nullptr)
        static_cast<T*>(product.magnitude)[at] += static_cast<T>(sum_of_lanes<T>(magnitudes));
    }
  }
}

}  // namespace

template <class T>
void Kernels<T>::multiply_add(const Product& product) const {
  const bool thin =
      product.columns == 1 || (product.b_transposed && smaller(product.rows, product.columns) <= 2);
  thin ? multiply_by_dots<T>(product) : multiply_blocked<T>(product);
}

template void Kernels<float>::multiply_add(const Product&) const;
template void Kernels<double>::multiply_add(const Product&) const;

}  // namespace opcheck::OPCHECK_ISA
