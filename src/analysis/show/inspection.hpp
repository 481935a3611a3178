#pragma once

// A close look at one tensor.

#include <string>
#include <vector>

#include "analysis/summary.hpp"

namespace opcheck {

/// The elements from `low` up to the next bin's, and in the last bin up to the greatest.
struct Bin {
  double low = 0;
  Index count = 0;
};

struct Inspection {
  Summary summary;
  std::vector<Bin> values;             ///< Of the finite elements, in equal steps after one for any masks
  std::vector<Bin> magnitudes;         ///< Of those that are not zero, from powers of two
  std::optional<Shape> first_special;  ///< The index of the first NaN or infinity
};

Inspection inspect(const Tensor& tensor);

/// The part that NumPy would give for `tensor[slice]`, as in "0,:4,-8::2" or "...,0".
Tensor sliced_as(const Tensor& tensor, const std::string& slice);

}  // namespace opcheck
