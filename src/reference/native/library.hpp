#pragma once

// Vector maths, by overloading on the vector type.

#include <sleef.h>

#include "reference/native/simd.hpp"

#if defined(__AVX512F__)
#define OPCHECK_SLEEF_FLOAT(name, ulp) Sleef_##name##f16_##ulp##avx512f
#define OPCHECK_SLEEF_DOUBLE(name, ulp) Sleef_##name##d8_##ulp##avx512f
#define OPCHECK_GLIBC_DOUBLE(name) _ZGVeN8v_##name
#elif defined(__AVX2__)
#define OPCHECK_SLEEF_FLOAT(name, ulp) Sleef_##name##f8_##ulp##avx2
#define OPCHECK_SLEEF_DOUBLE(name, ulp) Sleef_##name##d4_##ulp##avx2
#define OPCHECK_GLIBC_DOUBLE(name) _ZGVdN4v_##name
#else
#define OPCHECK_SLEEF_FLOAT(name, ulp) Sleef_##name##f4_##ulp
#define OPCHECK_SLEEF_DOUBLE(name, ulp) Sleef_##name##d2_##ulp
#endif

#define OPCHECK_SLEEF(name, ulp)                                                           \
  inline Vector<float> name(Vector<float> x) { return OPCHECK_SLEEF_FLOAT(name, ulp)(x); } \
  inline Vector<double> name(Vector<double> x) { return OPCHECK_SLEEF_DOUBLE(name, ulp)(x); }

namespace opcheck::OPCHECK_ISA::library {

OPCHECK_SLEEF(exp, u10)
OPCHECK_SLEEF(expm1, u10)
OPCHECK_SLEEF(log, u10)
OPCHECK_SLEEF(log1p, u10)
OPCHECK_SLEEF(tanh, u10)
OPCHECK_SLEEF(erf, u10)
OPCHECK_SLEEF(sin, u10)
OPCHECK_SLEEF(cos, u10)
OPCHECK_SLEEF(atan, u10)

// glibc's fp64 erfc, where there is one, takes a fifth of SLEEF's time, and GELU is made of it.
#if defined(OPCHECK_GLIBC_HAS_ERFC) && defined(OPCHECK_GLIBC_DOUBLE)
extern "C" Vector<double> OPCHECK_GLIBC_DOUBLE(erfc)(Vector<double>);
inline Vector<double> erfc(Vector<double> x) {
  // Where the result is 0 or NaN, glibc would take each lane through its slow scalar code.
  constexpr double kVanishes = 27.5;
  const Vector<double> y = OPCHECK_GLIBC_DOUBLE(erfc)(x < kVanishes ? x : Vector<double>{});
  return x < kVanishes ? y : x >= kVanishes ? Vector<double>{} : x;
}
inline Vector<float> erfc(Vector<float> x) { return OPCHECK_SLEEF_FLOAT(erfc, u15)(x); }
#else
OPCHECK_SLEEF(erfc, u15)
#endif

inline Vector<float> pow(Vector<float> a, Vector<float> b) { return OPCHECK_SLEEF_FLOAT(pow, u10)(a, b); }
inline Vector<double> pow(Vector<double> a, Vector<double> b) { return OPCHECK_SLEEF_DOUBLE(pow, u10)(a, b); }

}  // namespace opcheck::OPCHECK_ISA::library
