#pragma once

#include <span>
#include <vector>

#include "base/memory.hpp"
#include "tensor/tensor.hpp"

namespace opcheck {

/// Visits the values in row-major order, a few thousand at a time, and never copies the whole tensor.
/// Tensors of one size are cut at the same places, whatever their strides.
class ValueReader {
 public:
  explicit ValueReader(Tensor tensor);

  /// Empty at the end.
  std::span<const double> next();

 private:
  Tensor tensor_;
  Index size_;
  Index position_ = 0;
  bool row_major_;
  std::vector<double> values_;
};

/// Tensor::values() for a tensor that may be large: these can be spilled to a file.
memory::Vector<double> all_values(const Tensor& tensor);

}  // namespace opcheck
