// The error of each elementwise primitive: what its operands' errors become, plus what the step itself adds.
// A non-finite value has no error: it must be matched exactly.

#include "reference/native/kernels.hpp"
#include "reference/native/library.hpp"

namespace opcheck::OPCHECK_ISA {
namespace {

/// The error that one step adds to its result y.
template <class T>
struct Step {
  explicit Step(const ErrorModel& model)
      : u(static_cast<T>(model.roundoff)),
        function(static_cast<T>(model.roundoff * model.function)),
        exp_slope(static_cast<T>(model.roundoff * model.exp_slope)),
        flush(static_cast<T>(model.min_normal)),
        underflow(static_cast<T>(2 * model.roundoff * model.min_normal)) {}

  [[nodiscard]] T rounded(T y, T carried) const {
    return is_finite(y) ? carried + u * magnitude(y) + underflow : 0;
  }
  [[nodiscard]] T library(T y, T carried) const {
    return is_finite(y) ? carried + function * magnitude(y) + flush : 0;
  }

  T u;
  T function;
  T exp_slope;
  T flush;
  T underflow;
};

/// slope·error, where no error outweighs an infinite slope, and a flat function an infinite error.
template <class T>
T carry(T slope, T error) {
  return ((error == 0) | (slope == 0)) ? T{0} : slope * error;
}

/// e^(x+e) - e^x is at most y·(e + e²) while e ≤ 1. Masked scores have a far larger e, yet stay at 0.
template <class T>
void exp_error(const Step<T>& step, void* out, const void* y, Operand x, Count n) {
  constexpr T kVanishes = -746;
  const auto first_order = [=](T result, T argument, T error) {
    const T e = error + step.exp_slope * magnitude(argument);
    const T carried = e <= 1 ? result * (e + e * e) : kInfinity<T>;
    return step.library(result, argument + e >= kVanishes ? carried : 0);
  };
  map<T>(out, n, first_order, y, x.value, x.error);
  if (Kernels<T>().all_finite(out, n)) return;
  const auto at_far_end = [](Vector<T> bound, Vector<T> argument, Vector<T> error) {
    return bound < kInfinity<T> ? bound : 2 * library::exp(argument + error);
  };
  map_vectors<T>(out, n, at_far_end, out, x.value, x.error);
}

template <class T>
void power_error(const Step<T>& step, void* out, const void* y, Operand a, Operand b, Count n) {
  // Kernels may take 2^(b·log2 a), which errs as exp does at b·ln a.
  map_vectors<T>(
      out, n, [](Vector<T> base) { return magnitude(library::log(magnitude(base))); }, a.value);
  const auto bound = [=](T log_base, T result, T base, T base_error, T exponent, T exponent_error) {
    const T relative = carry(magnitude(exponent / base), base_error) +
                       carry(log_base, exponent_error + step.exp_slope * magnitude(exponent));
    return step.library(result, is_finite(log_base) ? carry(magnitude(result), relative) : 0);
  };
  map<T>(out, n, bound, out, y, a.value, a.error, b.value, b.error);
}

}  // namespace

template <class T>
void Kernels<T>::unary_error(Unary function, const ErrorModel& model, void* out, const void* y, Operand x,
                             Count n) const {
  const Step<T> step(model);
  const auto each = [&](auto rule) { map<T>(out, n, rule, y, x.value, x.error); };
  // For a library function, given a bound of its slope.
  const auto sloped = [&](auto slope) {
    each([=](T result, T v, T e) { return step.library(result, carry<T>(slope(result, v), e)); });
  };
  switch (function) {
    case Unary::negate:
    case Unary::abs: return each([](T, T, T e) { return e; });
    case Unary::floor:
      return each([](T, T v, T e) { return e > 0 ? round_down(v + e) - round_down(v - e) : 0; });
    case Unary::trunc:
      return each([](T, T v, T e) { return e > 0 ? round_inward(v + e) - round_inward(v - e) : 0; });
    case Unary::sqrt:
      return each([=](T root, T, T e) {
        return step.library(root, smaller(carry(1 / (2 * root), e), square_root(e)));
      });
    case Unary::rsqrt: return sloped([](T result, T v) { return result / (2 * v); });
    case Unary::exp: return exp_error(step, out, y, x, n);
    case Unary::expm1:
      return each([=](T result, T v, T e) {
        return step.library(result, carry(result + 1, e + step.exp_slope * magnitude(v)));
      });
    case Unary::log: return sloped([](T, T v) { return 1 / v; });
    case Unary::log1p: return sloped([](T, T v) { return 1 / (1 + v); });
    case Unary::tanh: return sloped([](T result, T) { return 1 - result * result; });
    case Unary::sigmoid:
      return each([=](T s, T v, T e) {
        return step.library(s, carry(s * (1 - s), e + step.exp_slope * magnitude(v)));
      });
    case Unary::erf:
      return sloped([](T result, T v) { return carry(1 - magnitude(result), 2 * magnitude(v) + T{1.2F}); });
    case Unary::erfc:  // By Mills' ratio, the slope is below (2|x| + 1.2)·erfc|x|
      return sloped(
          [](T result, T v) { return carry(smaller(result, 2 - result), 2 * magnitude(v) + T{1.2F}); });
    case Unary::sin:
    case Unary::cos:
    case Unary::atan: return sloped([](T, T) { return T{1}; });
  }
}

template <class T>
void Kernels<T>::binary_error(Binary function, const ErrorModel& model, void* out, const void* y, Operand a,
                              Operand b, Count n) const {
  const Step<T> step(model);
  const auto each = [&](auto rule) { map<T>(out, n, rule, y, a.value, a.error, b.value, b.error); };
  switch (function) {
    case Binary::add:
    case Binary::subtract:
      return each([=](T result, T, T ep, T, T eq) { return step.rounded(result, ep + eq); });
    case Binary::multiply:
    case Binary::gate:
      return each([=](T result, T p, T ep, T q, T eq) {
        return step.rounded(result,
                            is_finite(p) ? carry(magnitude(q), ep) + carry(magnitude(p) + ep, eq) : 0);
      });
    case Binary::divide:  // Twice rounded, since kernels may multiply by a reciprocal
      return each([=](T result, T, T ep, T q, T eq) {
        return step.rounded(result,
                            (ep + carry(magnitude(result), eq)) / magnitude(q) + step.u * magnitude(result));
      });
    case Binary::power: return power_error(step, out, y, a, b, n);
    case Binary::maximum:
      return each([](T result, T p, T ep, T q, T eq) {
        return is_finite(result) ? larger(p - result + ep, q - result + eq) : 0;
      });
    case Binary::less:
    case Binary::equal: return each([](T, T, T, T, T) { return T{0}; });
  }
}

template <class T>
void Kernels<T>::widen(void* out, Operand x, double factor, double absolute, Count n) const {
  const auto wider = [f = static_cast<T>(factor), a = static_cast<T>(absolute)](T v, T e) {
    return is_finite(v) ? e + f * magnitude(v) + a : 0;
  };
  map<T>(out, n, wider, x.value, x.error);
}

template <class T>
void Kernels<T>::widen_by_ulps(void* out, Operand x, const Format& format, double ulps, Count n) const {
  const auto wider = [grid = Grid<T>(format), count = static_cast<T>(ulps)](Vector<T> v, Vector<T> e) {
    return magnitude(v) < kInfinity<T> ? e + count * grid.ulp(v) : Vector<T>{};
  };
  map_vectors<T>(out, n, wider, x.value, x.error);
}

template void Kernels<float>::unary_error(Unary, const ErrorModel&, void*, const void*, Operand, Count) const;
template void Kernels<double>::unary_error(Unary, const ErrorModel&, void*, const void*, Operand,
                                           Count) const;
template void Kernels<float>::binary_error(Binary, const ErrorModel&, void*, const void*, Operand, Operand,
                                           Count) const;
template void Kernels<double>::binary_error(Binary, const ErrorModel&, void*, const void*, Operand, Operand,
                                            Count) const;
template void Kernels<float>::widen(void*, Operand, double, double, Count) const;
template void Kernels<double>::widen(void*, Operand, double, double, Count) const;
template void Kernels<float>::widen_by_ulps(void*, Operand, const Format&, double, Count) const;
template void Kernels<double>::widen_by_ulps(void*, Operand, const Format&, double, Count) const;

}  // namespace opcheck::OPCHECK_ISA
