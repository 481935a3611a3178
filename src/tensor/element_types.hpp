#pragma once

// Free of the standard library, because the kernels built for each instruction set include it.

namespace opcheck {

enum class DType : unsigned char {
  fp64,
  fp32,
  fp16,
  bf16,
  fp8_e4m3,
  fp8_e5m2,
  int64,
  int32,
  int16,
  int8,
  uint64,
  uint32,
  uint16,
  uint8,
  boolean,
};

/// The values of the narrow floats that no instruction converts, indexed by their bits.
const float* decoding_table(DType dtype);

}  // namespace opcheck
