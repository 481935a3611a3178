#pragma once

// Formats with a scale for each block of a product's terms: OCP's microscaling formats, NVFP4, and integers.

#include "analysis/advise/advice.hpp"
#include "reference/expr.hpp"

namespace opcheck::advise {

struct BlockFormat {
  std::string_view name;
  DType elements;
  Index size;  ///< 0: all the terms
  DType scales;
  bool is_weight_only = false;
};

inline constexpr BlockFormat kBlockFormats[] = {
    {"mxfp8", DType::fp8_e4m3, 32, DType::fp8_e8m0},
    {"mxfp8_e5m2", DType::fp8_e5m2, 32, DType::fp8_e8m0},
    {"mxfp6", DType::fp6_e2m3, 32, DType::fp8_e8m0},
    {"mxfp6_e3m2", DType::fp6_e3m2, 32, DType::fp8_e8m0},
    {"mxfp4", DType::fp4_e2m1, 32, DType::fp8_e8m0},
    {"nvfp4", DType::fp4_e2m1, 16, DType::fp8_e4m3},
    {"int8", DType::int8, 0, DType::fp32},
    {"int4", DType::int4, 32, DType::fp32, true},
    {"int4_g128", DType::int4, 128, DType::fp32, true},
    {"uint4", DType::uint4, 32, DType::fp32, true},
    {"uint4_g128", DType::uint4, 128, DType::fp32, true},
};

/// The values that x has once it is quantized in blocks along `axis`. NVFP4 has a second scale, which follows
/// from the `largest` magnitude of all.
Expr rounded_in_blocks(const Expr& x, int axis, const BlockFormat& format, double largest);

}  // namespace opcheck::advise
