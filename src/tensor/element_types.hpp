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
  fp8_e4m3fnuz,
  fp8_e5m2fnuz,
  fp8_e8m0,
  fp6_e2m3,
  fp6_e3m2,
  fp4_e2m1,
  int64,
  int32,
  int16,
  int8,
  int4,
  uint64,
  uint32,
  uint16,
  uint8,
  uint4,
  boolean,
};

/// The values of fp16 or of a dtype that is stored in one byte, indexed by the bits as they are stored.
const float* decoding_table(DType dtype);

}  // namespace opcheck
