#pragma once

// A dtype is a number format with a name and a way to store its elements. Ask the format what the numbers
// mean, and use size_of() only to find them in memory. An element of fewer than 8 bits lies in the low bits
// of a byte of its own; packing.hpp converts from the forms in which files and kernels pack several into one.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "tensor/element_types.hpp"
#include "tensor/number_format.hpp"

namespace opcheck {

const std::vector<DType>& all_dtypes();

std::string_view name(DType dtype);

/// Accepts opcheck's, PyTorch's, NumPy's, MindSpore's and safetensors' names, in any case.
std::optional<DType> parse_dtype(std::string_view text);

const Format& format_of(DType dtype);

inline bool is_float(DType dtype) { return format_of(dtype).exponent_bits > 0; }
inline bool is_16_bit_float(DType dtype) { return is_float(dtype) && format_of(dtype).bits == 16; }

/// Whether it is a float with less precision than fp32, in which kernels do their arithmetic on it.
bool is_narrow_float(DType dtype);

/// Whether it is a float that tensors are quantized to, such as fp8. It holds only the factors of products.
inline bool is_quantized_float(DType dtype) { return is_float(dtype) && format_of(dtype).bits <= 8; }

/// Whether it is E8M0, which holds only powers of two: the scales of blocks, and never data.
inline bool is_scale_float(DType dtype) { return is_float(dtype) && !format_of(dtype).is_signed; }

/// Whether it is a number of 4 or 6 bits.
inline bool is_sub_byte(DType dtype) { return dtype != DType::boolean && format_of(dtype).bits < 8; }

/// Whether a product of such factors may run on tensor cores, which truncate as they add.
inline bool runs_on_tensor_cores(DType factors) { return is_narrow_float(factors); }

/// Whether a sound cast may give the largest finite value for one that is beyond the range.
inline bool may_saturate(DType dtype) { return is_quantized_float(dtype); }

/// Whether every value of `narrow` is a value of `wide`.
bool holds(DType wide, DType narrow);

/// The dtype of an operation on both, by PyTorch's rules.
DType promote(DType a, DType b);

/// As for the dtype's format.
double ulp(DType dtype, double x);
double round_to(DType dtype, long double x);

/// The bytes that one element takes in memory.
int size_of(DType dtype);

/// A long double holds every value of every dtype, 64-bit integers included.
long double read_element(DType dtype, const void* element);
void write_element(DType dtype, void* element, long double value);

}  // namespace opcheck
