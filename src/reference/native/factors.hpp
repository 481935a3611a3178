#pragma once

// Reading a product's factors from where tensors keep them.

#include "reference/native/kernels.hpp"

namespace opcheck::OPCHECK_ISA {

struct Range {
  Count first;
  Count count;
};

inline Count place(const Steps& steps, Count i) {
  return steps.offsets != nullptr ? steps.offsets[i] : i * steps.stride;
}

inline bool is_contiguous(const Steps& steps) { return steps.offsets == nullptr && steps.stride == 1; }

inline Factor transposed(const Factor& f) { return {f.data, f.dtype, f.width, f.terms, f.lines}; }

/// Whether a line's terms lie closer together than the lines do.
inline bool runs_along_terms(const Factor& f, Count lines, Count terms) {
  if (lines == 1 || terms == 1) return lines == 1;
  const auto gap = [](const Steps& steps) { return __builtin_llabs(place(steps, 1) - place(steps, 0)); };
  return is_contiguous(f.terms) || (!is_contiguous(f.lines) && gap(f.terms) <= gap(f.lines));
}

template <class Bits>
void gather(char* out, const char* from, const Count* offsets, Count n) {
  constexpr Count kSize = sizeof(Bits);
#pragma GCC unroll 4
  for (Count i = 0; i < n; ++i) write(out + i * kSize, read<Bits>(from + offsets[i] * kSize));
}

template <class T>
void load_line(T* out, const Factor& f, Count line, Range terms) {
  const char* from = static_cast<const char*>(f.data) + place(f.lines, line) * f.width;
  if (f.terms.offsets == nullptr) {
    return Kernels<T>().load(out, f.dtype, from + terms.first * f.terms.stride * f.width, f.terms.stride,
                             terms.count);
  }
  constexpr Count kPiece = 256;
  char raw[kPiece * sizeof(double)];
  const auto gather_piece = f.width == 8   ? gather<std::uint64_t>
                            : f.width == 4 ? gather<std::uint32_t>
                            : f.width == 2 ? gather<std::uint16_t>
                                           : gather<std::uint8_t>;
  for (Count done = 0; done < terms.count; done += kPiece) {
    const Count n = smaller(kPiece, terms.count - done);
    gather_piece(raw, from, f.terms.offsets + terms.first + done, n);
    Kernels<T>().load(out + done, f.dtype, raw, 1, n);
  }
}

template <class T>
void transpose_4_by_4(T* to, Count to_stride, const T* from, Count from_stride) {
  using Four [[gnu::vector_size(4 * sizeof(T))]] = T;
  Four r[4];
  for (int i = 0; i < 4; ++i) __builtin_memcpy(&r[i], from + i * from_stride, sizeof(Four));
  const Four pairs[4] = {
      __builtin_shufflevector(r[0], r[1], 0, 4, 2, 6), __builtin_shufflevector(r[0], r[1], 1, 5, 3, 7),
      __builtin_shufflevector(r[2], r[3], 0, 4, 2, 6), __builtin_shufflevector(r[2], r[3], 1, 5, 3, 7)};
  for (int i = 0; i < 2; ++i) {
    const Four low = __builtin_shufflevector(pairs[i], pairs[i + 2], 0, 1, 4, 5);
    const Four high = __builtin_shufflevector(pairs[i], pairs[i + 2], 2, 3, 6, 7);
    __builtin_memcpy(to + i * to_stride, &low, sizeof low);
    __builtin_memcpy(to + (i + 2) * to_stride, &high, sizeof high);
  }
}

/// out[k·stride + j] = f(lines.first + j, terms.first + k), reading along the terms.
template <class T>
void load_transposing(T* out, Count stride, const Factor& f, Range lines, Range terms) {
  constexpr Count kLines = 64 / sizeof(T);
  constexpr Count kTerms = 256;
  alignas(64) T buffer[kLines * kTerms];
  for (Count first = 0; first < terms.count; first += kTerms) {
    const Count depth = smaller(kTerms, terms.count - first);
    for (Count line = 0; line < lines.count; line += kLines) {
      const Count height = smaller(kLines, lines.count - line);
      for (Count j = 0; j < height; ++j)
        load_line(buffer + j * kTerms, f, lines.first + line + j, {terms.first + first, depth});
      T* to = out + first * stride + line;
      Count k = 0;
      for (; height == kLines && k + 4 <= depth; k += 4) {
        for (Count j = 0; j < kLines; j += 4)
          transpose_4_by_4(to + k * stride + j, stride, buffer + j * kTerms + k, kTerms);
      }
      for (; k < depth; ++k) {
        for (Count j = 0; j < height; ++j) to[k * stride + j] = buffer[j * kTerms + k];
      }
    }
  }
}

/// Asks for a part of a factor a few cache lines at a time, so that it arrives during other work.
class Lookahead {
 public:
  Lookahead() = default;

  Lookahead(const Factor& f, Range lines, Range terms) {
    const bool by_terms = is_contiguous(f.terms);
    const Steps& outer = by_terms ? f.lines : f.terms;
    if (outer.offsets != nullptr || !(by_terms || is_contiguous(f.lines)) || lines.count <= 0 ||
        terms.count <= 0)
      return;
    run_ = static_cast<const char*>(f.data) +
           (place(f.lines, lines.first) + place(f.terms, terms.first)) * f.width;
    step_ = outer.stride * f.width;
    runs_ = by_terms ? lines.count : terms.count;
    length_ = (by_terms ? terms.count : lines.count) * f.width;
  }

  /// Sets the pace to finish in this many calls of advance().
  void spread_over(Count turns) {
    pace_ = smaller<Count>(runs_ * (length_ / kLine + 1) / turns + 1, kFastest);
  }

  void advance() {
    for (Count i = 0; i < pace_ && runs_ > 0; ++i) {
      __builtin_prefetch(run_ + at_, 0, 2);
      if ((at_ += kLine) < length_) continue;
      at_ = 0;
      if (--runs_ > 0) run_ += step_;
    }
  }

 private:
  static constexpr Count kLine = 64;
  static constexpr Count kFastest = 24;  // More would wait for the processor's miss buffers

  const char* run_ = nullptr;
  Count step_ = 0;
  Count runs_ = 0;
  Count length_ = 0;
  Count at_ = 0;
  Count pace_ = 0;
};

}  // namespace opcheck::OPCHECK_ISA
