#pragma once

// How much a call may ask for, so that a few bytes of attributes cannot cost gigabytes or hours.

#include "tensor/tensor.hpp"

namespace opcheck {

/// Limits the sizes that the calling thread asks for during its lifetime. If they nest, the outermost
/// applies.
class SizeLimit {
 public:
  struct Sizes {
    long double table;  ///< The elements of one table of positions, or of one new tensor
    long double steps;  ///< The elements of one step of a formula, or the terms of all its sums
  };

  /// For a call whose tensors store this many elements in all.
  explicit SizeLimit(Index stored);
  SizeLimit(const SizeLimit&) = delete;
  SizeLimit& operator=(const SizeLimit&) = delete;
  ~SizeLimit();

  /// No call may ask for more than this. A fuzzer lowers it, before any thread starts, to keep each run
  /// short.
  static Sizes ceiling;

 private:
  bool outermost_;
};

/// The elements that `tensor` has in memory: fewer than its size, if its strides repeat some.
Index stored_elements(const Tensor& tensor);

/// Each throws an Error if `count` exceeds the current SizeLimit. A long double holds any product of extents.
Index table_size(long double count);
void require_steps(long double count);

}  // namespace opcheck
