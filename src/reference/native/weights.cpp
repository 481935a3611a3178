// Attention's weights, a row at a time.

#include "reference/native/kernels.hpp"
#include "reference/native/library.hpp"

namespace opcheck::OPCHECK_ISA {

// A NaN score gives a NaN total, whichever peak is found.
template <class T>
Weights Kernels<T>::weigh(void* x, double scale, const void* bias, Count n) const {
  auto* row = static_cast<T*>(x);
  const auto factor = static_cast<T>(scale);
  if (bias != nullptr) {
    map<T>(
        row, n, [factor](T score, T added) { return score * factor + added; }, x, bias);
  } else {
    map<T>(
        row, n, [factor](T score) { return score * factor; }, x);
  }
  constexpr Count kRun = 16 * kLanes<T>;
  T peak = -kInfinity<T>;
  Count peak_at = 0;
  for (Count first = 0; first < n; first += kRun) {
    T largest = -kInfinity<T>;
    const Count end = smaller(first + kRun, n);
#pragma omp simd reduction(max : largest)
    for (Count i = first; i < end; ++i) largest = larger(row[i], largest);
    peak_at = largest > peak ? first : peak_at;
    peak = larger(largest, peak);
  }
  while (peak_at + 1 < n && row[peak_at] != peak) ++peak_at;
  // The budget lets exp flush its result, and subnormal weights are slow to multiply.
  constexpr T kLeast = sizeof(T) == sizeof(float) ? __FLT_MIN__ : __DBL_MIN__;
  const auto weight = [peak](Vector<T> score) {
    const Vector<T> e = library::exp(score - peak);
    return e < kLeast ? Vector<T>{} : e;
  };
  map_vectors<T>(row, n, weight, x);
  T total = 0;
  reduce(Reduction::sum, &total, row, 1, n);
  return {peak_at, peak, total};
}

template <class T>
void Kernels<T>::through_weights(void* slopes, void* weights, const WeightSlopes& row, Count n) const {
  auto* d = static_cast<T*>(slopes);
  auto* w = static_cast<T*>(weights);
  const auto factor = static_cast<T>(row.factor);
  const auto mean = static_cast<T>(row.mean);
  const auto relative = static_cast<T>(row.relative_error);
  const auto absolute = static_cast<T>(magnitude(row.factor) * row.mean_error);
#pragma omp simd
  for (Count i = 0; i < n; ++i) {
    d[i] = w[i] * (factor * (d[i] - mean));
    w[i] = relative * magnitude(d[i]) + absolute * w[i];
  }
}

template <class T>
TermSums Kernels<T>::term_sums(const void* a, const void* b, Count n) const {
  const auto* left = static_cast<const T*>(a);
  const auto* right = static_cast<const T*>(b);
  Vector<T> magnitudes[2] = {};
  Vector<T> squares[2] = {};
  const auto add = [&](int chain, Vector<T> term) {
    magnitudes[chain] += magnitude(term);
    squares[chain] += term * term;
  };
  Count i = 0;
  while (i + 2 * kLanes<T> <= n) {
    for (int chain = 0; chain < 2; ++chain, i += kLanes<T>)
      add(chain, read<Vector<T>>(left + i) * read<Vector<T>>(right + i));
  }
  for (; i < n; i += kLanes<T>) {
    const Count rest = smaller(kLanes<T>, n - i);
    add(0, read_some(left + i, rest) * read_some(right + i, rest));
  }
  return {sum_of_lanes<T>(magnitudes[0] + magnitudes[1]), sum_of_lanes<T>(squares[0] + squares[1])};
}

template Weights Kernels<float>::weigh(void*, double, const void*, Count) const;
template Weights Kernels<double>::weigh(void*, double, const void*, Count) const;
template void Kernels<float>::through_weights(void*, void*, const WeightSlopes&, Count) const;
template void Kernels<double>::through_weights(void*, void*, const WeightSlopes&, Count) const;
template TermSums Kernels<float>::term_sums(const void*, const void*, Count) const;
template TermSums Kernels<double>::term_sums(const void*, const void*, Count) const;

}  // namespace opcheck::OPCHECK_ISA
