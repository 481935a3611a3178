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

using EightFloats [[gnu::vector_size(32)]] = float;

inline EightFloats eight_of_fp32(const char* from) { return read<EightFloats>(from); }

inline EightFloats eight_of_bf16(const char* from) {
  using Halves [[gnu::vector_size(16)]] = std::uint16_t;
  using Words [[gnu::vector_size(32)]] = std::uint32_t;
  return __builtin_bit_cast(EightFloats, __builtin_convertvector(read<Halves>(from), Words) << 16U);
}

/// Four lines by eight terms at a time, transposed in registers.
template <class T, EightFloats (*kEight)(const char*)>
void transpose_floats(T* out, Count stride, const Factor& f, Range lines, Range terms) {
  using Four [[gnu::vector_size(4 * sizeof(T))]] = T;
  const auto store = [=](T* to, EightFloats x) {
    const Four early = __builtin_convertvector(__builtin_shufflevector(x, x, 0, 1, 2, 3), Four);
    const Four late = __builtin_convertvector(__builtin_shufflevector(x, x, 4, 5, 6, 7), Four);
    __builtin_memcpy(to, &early, sizeof early);
    __builtin_memcpy(to + 4 * stride, &late, sizeof late);
  };
  const Count width = f.width;
  for (Count j = 0; j < lines.count; j += 4) {
    const char* from[4];
    for (int i = 0; i < 4; ++i)
      from[i] =
          static_cast<const char*>(f.data) + (place(f.lines, lines.first + j + i) + terms.first) * width;
    for (Count k = 0; k < terms.count; k += 8) {
      EightFloats low[2], high[2];
      for (int i = 0; i < 2; ++i) {
        const EightFloats a = kEight(from[2 * i] + k * width);
        const EightFloats b = kEight(from[2 * i + 1] + k * width);
        low[i] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
        high[i] = __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
      }
      T* to = out + k * stride + j;
      store(to, __builtin_shufflevector(low[0], low[1], 0, 1, 8, 9, 4, 5, 12, 13));
      store(to + stride, __builtin_shufflevector(low[0], low[1], 2, 3, 10, 11, 6, 7, 14, 15));
      store(to + 2 * stride, __builtin_shufflevector(high[0], high[1], 0, 1, 8, 9, 4, 5, 12, 13));
      store(to + 3 * stride, __builtin_shufflevector(high[0], high[1], 2, 3, 10, 11, 6, 7, 14, 15));
    }
  }
}

/// out[k·stride + j] = f(lines.first + j, terms.first + k), reading along the terms.
template <class T>
void load_transposing(T* out, Count stride, const Factor& f, Range lines, Range terms) {
  // Each pass of transpose_floats writes a part of every row of `out`, so all of it must stay in cache.
  const bool compact = stride * terms.count * sizeof(T) <= (1U << 16U);
  if (compact && is_contiguous(f.terms) && lines.count % 4 == 0 && terms.count % 8 == 0) {
    if (f.dtype == DType::fp32) return transpose_floats<T, eight_of_fp32>(out, stride, f, lines, terms);
    if (f.dtype == DType::bf16) return transpose_floats<T, eight_of_bf16>(out, stride, f, lines, terms);
  }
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
      at_ += kLine;
      if (at_ < length_) continue;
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
