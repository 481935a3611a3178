#pragma once

// The files of this folder are compiled once for each instruction set, into the namespace OPCHECK_ISA.
// They use builtins in place of the standard library, whose inline functions the linker would merge.

#include "reference/native_arithmetic.hpp"

namespace opcheck::OPCHECK_ISA {

using Count = Arithmetic::Count;

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T>
struct Traits;

template <>
struct Traits<float> {
  using Vector = float __attribute__((vector_size(kVectorBytes)));
  using Bits = std::int32_t;
  using Mask = Bits __attribute__((vector_size(kVectorBytes)));
  using Wide = double;
  static constexpr Bits kExponentBits = 0x7f800000;
  static constexpr Bits kMagnitudeBits = 0x7fffffff;
  static constexpr int kFractionBits = 23;
};

template <>
struct Traits<double> {
  using Vector = double __attribute__((vector_size(kVectorBytes)));
  using Bits = std::int64_t;
  using Mask = Bits __attribute__((vector_size(kVectorBytes)));
  using Wide = long double;
  static constexpr Bits kExponentBits = 0x7ff0000000000000;
  static constexpr Bits kMagnitudeBits = 0x7fffffffffffffff;
  static constexpr int kFractionBits = 52;
};

template <class T>
using Vector = typename Traits<T>::Vector;

template <class T>
constexpr Count kLanes = kVectorBytes / sizeof(T);

template <class T>
constexpr T kInfinity = static_cast<T>(__builtin_inf());

template <class T>
T read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

/// The first `count` elements, and zeros in the other lanes.
template <class T>
Vector<T> read_some(const T* from, Count count) {
  Vector<T> lanes{};
  __builtin_memcpy(&lanes, from, count * sizeof(T));
  return lanes;
}

inline float magnitude(float x) { return __builtin_fabsf(x); }
inline double magnitude(double x) { return __builtin_fabs(x); }
inline float square_root(float x) { return __builtin_sqrtf(x); }
inline double square_root(double x) { return __builtin_sqrt(x); }
inline float round_down(float x) { return __builtin_floorf(x); }
inline double round_down(double x) { return __builtin_floor(x); }
inline float round_inward(float x) { return __builtin_truncf(x); }
inline double round_inward(double x) { return __builtin_trunc(x); }

inline Vector<float> magnitude(Vector<float> x) {
  return __builtin_bit_cast(Vector<float>,
                            __builtin_bit_cast(Traits<float>::Mask, x) & Traits<float>::kMagnitudeBits);
}

inline Vector<double> magnitude(Vector<double> x) {
  return __builtin_bit_cast(Vector<double>,
                            __builtin_bit_cast(Traits<double>::Mask, x) & Traits<double>::kMagnitudeBits);
}

/// b where either is NaN.
template <class T>
T larger(T a, T b) {
  return a > b ? a : b;
}

template <class T>
T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class T>
bool is_finite(T x) {
  return magnitude(x) < kInfinity<T>;
}

template <class T>
double sum_of_lanes(Vector<T> lanes) {
  double sum = 0;
  for (Count i = 0; i < kLanes<T>; ++i) sum += lanes[i];
  return sum;
}

template <class T>
double largest_lane(Vector<T> lanes) {
  T largest = lanes[0];
  for (Count i = 1; i < kLanes<T>; ++i) largest = larger<T>(lanes[i], largest);
  return largest;
}

/// The values of a Format, among those of T.
template <class T>
class Grid {
 public:
  explicit Grid(const Format& format)
      : least_(static_cast<T>(format.min_normal)),
        most_(format.exponent_bits == 0 ? T{1} : kInfinity<T>),
        epsilon_(T{1} / static_cast<T>(1LL << format.fraction_bits)),
        shift_(format.fraction_bits >= Traits<T>::kFractionBits
                   ? T{0}
                   : static_cast<T>(1LL << Traits<T>::kFractionBits)) {}

  [[nodiscard]] Vector<T> ulp(Vector<T> x) const { return binade(x) * epsilon_; }

  /// 2·epsilon / ulp(x), with no division: taking a power of two's bits from those of infinity negates its
  /// exponent.
  [[nodiscard]] Vector<T> closeness(Vector<T> x) const {
    return __builtin_bit_cast(Vector<T>, Traits<T>::kExponentBits - __builtin_bit_cast(Mask, binade(x)));
  }

  /// A distance from x in ULP, from its product with closeness(x).
  [[nodiscard]] double in_ulps(double product) const { return product / (2 * epsilon_); }

  /// To nearest even, with no upper limit: adding 2^52 (or 2^23) leaves no bit for a fraction.
  [[nodiscard]] Vector<T> round(Vector<T> x) const {
    const Vector<T> step = ulp(x == 0 ? Vector<T>{} + 1 : x);  // A subnormal step would be slow
    const Vector<T> rounded = ((magnitude(x) / step + shift_) - shift_) * step;
    return magnitude(x) < kInfinity<T> ? (x < 0 ? -rounded : rounded) : x;
  }

 private:
  using Mask = typename Traits<T>::Mask;

  [[nodiscard]] Vector<T> binade(Vector<T> x) const {
    const auto power = __builtin_bit_cast(Vector<T>, __builtin_bit_cast(Mask, x) & Traits<T>::kExponentBits);
    return smaller(larger(power, Vector<T>{} + least_), Vector<T>{} + most_);
  }

  T least_;
  T most_;
  T epsilon_;
  T shift_;
};

/// out[i] = function(in[i]...), in a loop that the compiler vectorises. `out` may be one of the inputs.
template <class T, class Function, class... In>
void map(void* out, Count n, Function function, const In*... in) {
  auto* results = static_cast<T*>(out);
#pragma omp simd
  for (Count i = 0; i < n; ++i) results[i] = function(static_cast<const T*>(in)[i]...);
}

/// The same, for a function of whole vectors.
template <class T, class Function, class... In>
void map_vectors(void* out, Count n, Function function, const In*... in) {
  auto* results = static_cast<T*>(out);
  Count i = 0;
  for (; i + kLanes<T> <= n; i += kLanes<T>) {
    write(results + i, function(read<Vector<T>>(static_cast<const T*>(in) + i)...));
  }
  if (i == n) return;
  const Vector<T> last = function(read_some(static_cast<const T*>(in) + i, n - i)...);
  __builtin_memcpy(results + i, &last, (n - i) * sizeof(T));
}

}  // namespace opcheck::OPCHECK_ISA
