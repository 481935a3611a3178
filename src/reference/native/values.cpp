// Conversions, elementwise functions and reductions.

#if defined(__F16C__)
#include <immintrin.h>
#endif

#include "reference/native/kernels.hpp"
#include "reference/native/library.hpp"

namespace opcheck::OPCHECK_ISA {
namespace {

template <class Stored, class T, class Decode>
void convert(T* out, const void* in, Count stride, Count n, Decode decode) {
  const auto* bytes = static_cast<const char*>(in);
  constexpr Count kSize = sizeof(Stored);
  if (stride == 1) {
#pragma omp simd
    for (Count i = 0; i < n; ++i) out[i] = static_cast<T>(decode(read<Stored>(bytes + i * kSize)));
  } else {
    for (Count i = 0; i < n; ++i) out[i] = static_cast<T>(decode(read<Stored>(bytes + i * stride * kSize)));
  }
}

template <class Stored, class T>
void convert(T* out, const void* in, Count stride, Count n) {
  convert<Stored>(out, in, stride, n, [](Stored x) { return x; });
}

template <class T>
void convert_half(T* out, const void* in, Count stride, Count n) {
  const auto* bytes = static_cast<const char*>(in);
#if defined(__F16C__)
  using Eight [[gnu::vector_size(8 * sizeof(T))]] = T;
  for (; stride == 1 && n >= 8; n -= 8, out += 8, bytes += sizeof(__m128i)) {
    const Eight values = __builtin_convertvector(_mm256_cvtph_ps(read<__m128i>(bytes)), Eight);
    __builtin_memcpy(out, &values, sizeof values);
  }
  convert<std::uint16_t>(out, bytes, stride, n, [](std::uint16_t bits) { return _cvtsh_ss(bits); });
#else
  const float* table = decoding_table(DType::fp16);
  convert<std::uint16_t>(out, bytes, stride, n, [table](std::uint16_t bits) { return table[bits]; });
#endif
}

/// Sums in double. Short runs are added in T first, which costs fp32 a few roundings and saves conversions.
template <class T, class Term>
T sum(const T* x, Count n, Term term) {
  constexpr Count kRun = 8;
  typename Traits<T>::Wide total = 0;
  Count i = 0;
  while (i + 4 * kLanes<T> <= n) {
    Vector<T> partial[4] = {};
    for (Count step = 0; step < kRun && i + 4 * kLanes<T> <= n; ++step) {
      for (Vector<T>& lanes : partial) {
        lanes += term(read<Vector<T>>(x + i));
        i += kLanes<T>;
      }
    }
    total += sum_of_lanes<T>((partial[0] + partial[1]) + (partial[2] + partial[3]));
  }
  for (; i < n; ++i) total += term(x[i]);
  return static_cast<T>(total);
}

template <class T>
T maximum(T a, T b) {
  return ((a > b) | (a != a)) ? a : b;  // NOLINT(misc-redundant-expression): a is NaN
}

template <class T>
T largest(const T* x, Count n) {
  Vector<T> lanes = Vector<T>{} - kInfinity<T>;
  Count i = 0;
  for (; i + kLanes<T> <= n; i += kLanes<T>) lanes = maximum(lanes, read<Vector<T>>(x + i));
  T result = -kInfinity<T>;
  for (Count lane = 0; lane < kLanes<T>; ++lane) result = maximum<T>(result, lanes[lane]);
  for (; i < n; ++i) result = maximum(result, x[i]);
  return result;
}

/// From exp(-|x|), which cannot overflow.
template <class V>
V sigmoid(V x) {
  const V small = library::exp(-magnitude(x));
  return (x < 0 ? small : V{} + 1) / (1 + small);
}

}  // namespace

template <class T>
Count Kernels<T>::width() const {
  return sizeof(T);
}

template <class T>
void Kernels<T>::load(void* out, DType dtype, const void* in, Count stride, Count n) const {
  auto* to = static_cast<T*>(out);
  switch (dtype) {
    case DType::fp64: return convert<double>(to, in, stride, n);
    case DType::fp32: return convert<float>(to, in, stride, n);
    case DType::fp16: return convert_half(to, in, stride, n);
    case DType::bf16:
      return convert<std::uint16_t>(
          to, in, stride, n, [](std::uint32_t bits) { return __builtin_bit_cast(float, bits << 16U); });
    case DType::fp8_e4m3:
    case DType::fp8_e5m2:
    case DType::fp8_e4m3fnuz:
    case DType::fp8_e5m2fnuz:
    case DType::fp8_e8m0:
    case DType::fp6_e2m3:
    case DType::fp6_e3m2:
    case DType::fp4_e2m1:
    case DType::int4:
    case DType::uint4:
      return convert<std::uint8_t>(to, in, stride, n,
                                   [table = decoding_table(dtype)](int bits) { return table[bits]; });
    case DType::int64: return convert<std::int64_t>(to, in, stride, n);
    case DType::int32: return convert<std::int32_t>(to, in, stride, n);
    case DType::int16: return convert<std::int16_t>(to, in, stride, n);
    case DType::int8: return convert<std::int8_t>(to, in, stride, n);
    case DType::uint64: return convert<std::uint64_t>(to, in, stride, n);
    case DType::uint32: return convert<std::uint32_t>(to, in, stride, n);
    case DType::uint16: return convert<std::uint16_t>(to, in, stride, n);
    case DType::uint8: return convert<std::uint8_t>(to, in, stride, n);
    case DType::boolean:
      return convert<std::uint8_t>(to, in, stride, n, [](int bits) { return bits != 0 ? 1 : 0; });
  }
}

template <class T>
void Kernels<T>::store(double* nearest, double* rest, const void* in, Count n) const {
  convert<T>(nearest, in, 1, n);
  if (rest != nullptr) __builtin_memset(rest, 0, n * sizeof(double));
}

template <class T>
void Kernels<T>::round(const Format& format, void* values, Count n) const {
  const Grid<T> grid(format);
  const auto max = static_cast<T>(format.max);
  const T overflow = format.has_infinity ? kInfinity<T> : static_cast<T>(__builtin_nan(""));
  const T beyond = format.specials == Specials::none ? max : overflow;
  const auto to_format = [&](Vector<T> x) {
    const Vector<T> rounded = grid.round(x);
    return magnitude(rounded) > max ? (x < 0 ? Vector<T>{} - beyond : Vector<T>{} + beyond) : rounded;
  };
  map_vectors<T>(values, n, to_format, values);
}

template <class T>
void Kernels<T>::unary(Unary function, void* out, const void* x, Count n) const {
  using V = Vector<T>;
  const auto each = [&](auto f) { map<T>(out, n, f, x); };
  const auto vectors = [&](V (*f)(V)) { map_vectors<T>(out, n, f, x); };
  switch (function) {
    case Unary::negate: return each([](T v) { return -v; });
    case Unary::abs: return each([](T v) { return magnitude(v); });
    case Unary::floor: return each([](T v) { return round_down(v); });
    case Unary::trunc: return each([](T v) { return round_inward(v); });
    case Unary::sqrt: return each([](T v) { return square_root(v); });
    case Unary::rsqrt: return each([](T v) { return 1 / square_root(v); });
    case Unary::exp: return vectors(library::exp);
    case Unary::expm1: return vectors(library::expm1);
    case Unary::log: return vectors(library::log);
    case Unary::log1p: return vectors(library::log1p);
    case Unary::tanh: return vectors(library::tanh);
    case Unary::sigmoid: return vectors(sigmoid<V>);
    case Unary::erf: return vectors(library::erf);
    case Unary::erfc: return vectors(library::erfc);
    case Unary::sin: return vectors(library::sin);
    case Unary::cos: return vectors(library::cos);
    case Unary::atan: return vectors(library::atan);
  }
}

template <class T>
void Kernels<T>::binary(Binary function, void* out, const void* a, const void* b, Count n) const {
  const auto each = [&](auto f) { map<T>(out, n, f, a, b); };
  switch (function) {
    case Binary::add: return each([](T x, T y) { return x + y; });
    case Binary::subtract: return each([](T x, T y) { return x - y; });
    case Binary::multiply: return each([](T x, T y) { return x * y; });
    case Binary::gate: return each([](T x, T y) { return y == 0 ? T{0} : x * y; });
    case Binary::divide: return each([](T x, T y) { return x / y; });
    case Binary::power:
      return map_vectors<T>(
          out, n, [](Vector<T> x, Vector<T> y) { return library::pow(x, y); }, a, b);
    case Binary::maximum: return each([](T x, T y) { return maximum(x, y); });
    case Binary::less: return each([](T x, T y) { return x < y ? T{1} : T{0}; });
    case Binary::equal: return each([](T x, T y) { return x == y ? T{1} : T{0}; });
  }
}

template <class T>
void Kernels<T>::select(void* out, const void* condition, const void* a, const void* b, Count n) const {
  map_vectors<T>(
      out, n, [](Vector<T> c, Vector<T> x, Vector<T> y) { return c != 0 ? x : y; }, condition, a, b);
}

template <class T>
void Kernels<T>::reduce(Reduction reduction, void* out, const void* x, Count rows, Count columns) const {
  for (Count row = 0; row < rows; ++row) {
    const T* terms = static_cast<const T*>(x) + row * columns;
    T& result = static_cast<T*>(out)[row];
    switch (reduction) {
      case Reduction::sum: result = sum(terms, columns, [](auto v) { return v; }); break;
      case Reduction::sum_of_magnitudes:
        result = sum(terms, columns, [](auto v) { return magnitude(v); });
        break;
      case Reduction::max: result = largest(terms, columns); break;
    }
  }
}

template <class T>
void Kernels<T>::scan(void* out, void* carry, const void* x, Count rows, Count columns) const {
  for (Count row = 0; row < rows; ++row) {
    typename Traits<T>::Wide total = static_cast<T*>(carry)[row];
    for (Count i = row * columns; i < (row + 1) * columns; ++i) {
      total += static_cast<const T*>(x)[i];
      static_cast<T*>(out)[i] = static_cast<T>(total);
    }
    static_cast<T*>(carry)[row] = static_cast<T>(total);
  }
}

template <class T>
bool Kernels<T>::all_finite(const void* x, Count n) const {
  return sum(static_cast<const T*>(x), n, [](auto v) { return v * 0; }) == 0;
}

template class Kernels<float>;
template class Kernels<double>;

const NativeArithmetic& arithmetic(DType dtype) {
  static constexpr Kernels<float> kSingle;
  static constexpr Kernels<double> kDouble;
  if (dtype == DType::fp32) return kSingle;
  return kDouble;
}

}  // namespace opcheck::OPCHECK_ISA
