#pragma once

// Exact models of the hardware that multiplies matrices: NVIDIA's tensor cores, AMD's matrix cores and
// others. docs/devices.md describes each method, and gives its source.

#include <string>
#include <vector>

#include "reference/primitives.hpp"
#include "tensor/dtype.hpp"
#include "tensor/shape.hpp"

namespace opcheck {

/// One step adds a few exact products to the running sum. The default is a chain of fp32 fused multiply-adds.
struct MatrixUnit {
  enum class Method : unsigned char {
    rounded,   ///< The exact sum of a step is rounded to nearest
    pairwise,  ///< The products are added in pairs, and every sum is rounded to nearest
    aligned,   ///< The products and the sum are truncated to the grid of the largest, and so is the result
    aligned_halves,  ///< Two such steps from zero, on alternate pairs of products. The sum is added last
    products_first,  ///< Only the products are truncated. The result is rounded to nearest
    products_first_halves,  ///< The same, with the even and the odd products summed apart
  };

  std::string id = {};
  std::string name = {};  ///< As messages call it
  std::vector<DType> factors = {};
  Method method = Method::rounded;
  int products = 1;            ///< In one step
  int alignment_bits = 0;      ///< The grid lies this many fraction bits below the largest term
  int result_bits = 23;        ///< The fraction bits that an fp32 result keeps
  DType result = DType::fp32;  ///< An fp16 result is always rounded to nearest
  Index promotion = 0;         ///< Unless 0, the sum is moved into an ordinary fp32 sum after so many terms
  bool flushes = false;        ///< Subnormal factors and sums become 0

  /// Whether its sums drift toward zero.
  [[nodiscard]] bool truncates() const {
    return method == Method::aligned || method == Method::aligned_halves;
  }
};

/// Adds the product of two matrices of doubles to its result, as the unit does when its accumulator starts
/// from that result. The dtypes are those in which the unit gets the factors.
void multiply_add(const MatrixUnit& unit, DType a_dtype, DType b_dtype, const Product& product);

/// The same for fp32 factors that are each split into a high and a low part of `bits` fraction bits. Three
/// products, all but that of the two low parts, then give almost the precision of fp32.
void multiply_add_in_three(const MatrixUnit& unit, int bits, const Product& product);

/// The terms of a product's b, column after column.
std::vector<double> columns_of(const Product& product);

}  // namespace opcheck
