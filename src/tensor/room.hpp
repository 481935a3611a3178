#pragma once

// How much a call may ask for, so that a few bytes of attributes cannot cost gigabytes or hours.

#include "tensor/tensor.hpp"

namespace opcheck {

/// While one lives, its limits hold for the calling thread. Within another, it changes nothing.
class Room {
 public:
  struct Limits {
    long double table;  ///< The elements of one table of positions, or of one new tensor
    long double steps;  ///< The elements of one step of a formula, or the terms of all its sums
  };

  /// For a call whose tensors store this many elements in all.
  explicit Room(Index stored);
  Room(const Room&) = delete;
  Room& operator=(const Room&) = delete;
  ~Room();

  /// No room gets more than this. A fuzzer lowers it, before any thread starts, to keep each run short.
  static Limits ceiling;

 private:
  bool outermost_;
};

/// The elements that `tensor` has in memory: fewer than its size, if its strides repeat some.
Index stored_elements(const Tensor& tensor);

/// Each is an Error if there is a Room, and `count` exceeds it. A long double takes any product of extents.
Index tensor_size(long double count);
void require_steps(long double count);

/// tensor_size() for a table in a Shape. That cannot be spilled, so it must also fit within the memory limit.
Index table_size(long double count);

}  // namespace opcheck
