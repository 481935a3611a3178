#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "tensor/element_types.hpp"

namespace opcheck {

struct DTypeInfo {
  std::string_view name;
  int bytes;
  int fraction_bits;  ///< Stored bits of the significand; 0 for integers
  double min_normal;
  double max;
  bool has_infinity;
  bool is_signed;
};

const DTypeInfo& info(DType dtype);
const std::vector<DType>& all_dtypes();

inline std::string_view name(DType dtype) { return info(dtype).name; }
inline int size_of(DType dtype) { return info(dtype).bytes; }
inline bool is_float(DType dtype) { return info(dtype).fraction_bits > 0; }
inline bool is_16_bit_float(DType dtype) { return dtype == DType::fp16 || dtype == DType::bf16; }

/// Accepts opcheck's, PyTorch's, NumPy's, MindSpore's and safetensors' names, in any case.
std::optional<DType> parse_dtype(std::string_view text);

/// Whether every value of `narrow` is a value of `wide`.
bool holds(DType wide, DType narrow);

/// The dtype of an operation on both, by PyTorch's rules.
DType promote(DType a, DType b);

/// The spacing of the dtype's values at x; 1 for integers.
double ulp(DType dtype, double x);

/// x rounded to nearest, ties to even. Beyond a float's range it is infinite, or NaN if that has no infinity.
double round_to(DType dtype, long double x);

/// A long double holds every value of every dtype, 64-bit integers included.
long double read_element(DType dtype, const void* element);
void write_element(DType dtype, void* element, long double value);

}  // namespace opcheck
