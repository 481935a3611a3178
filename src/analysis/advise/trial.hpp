#pragma once

#include "analysis/advise/range.hpp"
#include "base/thread_pool.hpp"

namespace opcheck::advise {

/// A floating-point tensor of a call.
struct Value {
  const TracedTensor* tensor;
  Range range;
  bool is_output;
  bool is_gradient;
};

/// What the narrower type does to a call's result. Errors are shares of its norm.
struct Trial {
  double error = 0;         ///< With fp32 inside the kernel
  double narrow_error = 0;  ///< With every step rounded, and sums taken term by term
  Index terms = 0;
  std::string overflowing;  ///< The first step that leaves the range, if one does
};

/// Whether the target stores this input of the call.
bool is_lowered(const Target& target, const Call& call, const std::string& name, const Shape& shape);

/// Computes a sample of the call's results in emulated arithmetic.
Trial emulate(const Call& call, const std::vector<Value>& values, const Target& target, ThreadPool& pool);

/// What shapes and statistics tell: the growth of rounding errors in a sum, and the size of squares.
Trial estimate(const Call& call, const std::vector<Value>& values, const Target& target);

}  // namespace opcheck::advise
