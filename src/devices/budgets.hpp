#pragma once

// What a device's arithmetic adds to the budget of a product. These keep the formula's values.
// docs/devices.md derives them.

#include "devices/products.hpp"
#include "devices/split_k.hpp"

namespace opcheck {

/// Whether a unit's errors are close enough to those of fp32 for the threshold `tensor_core_u` to bound them.
bool is_near_fp32(const MatrixUnit& unit);

/// That threshold for such a unit. It is 0 for one that does not truncate.
double tensor_core_threshold(const MatrixUnit& unit);

/// The formula, with that threshold applied to its fp32 products too.
Expr on_tensor_cores(const Expr& formula);

/// For a unit that keeps far fewer bits than fp32.
Expr with_narrow_sums(const Products& products, const MatrixUnit& unit);

/// For factors that are rounded to so many fraction bits in any direction, and perhaps after a scaling.
Expr with_rounding_errors(const Products& products, int bits);

/// For sums whose subnormal terms are lost.
Expr with_flushed_sums(const Products& products);

Expr with_split(const Products& products, const Split& split, bool from_addend);

}  // namespace opcheck
