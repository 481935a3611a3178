#pragma once

#include "reference/value_reader.hpp"

namespace opcheck {

/// Calls visit(x) for each element, in row-major order.
template <class Visit>
void for_each_value(const Tensor& tensor, const Visit& visit) {
  ValueReader reader(tensor);
  for (auto values = reader.next(); !values.empty(); values = reader.next()) {
    for (const double x : values) visit(x);
  }
}

/// Calls visit(x, y) for the elements at each place of two tensors of one size.
template <class Visit>
void for_each_value(const Tensor& a, const Tensor& b, const Visit& visit) {
  ValueReader first(a), second(b);
  for (auto xs = first.next(), ys = second.next(); !xs.empty(); xs = first.next(), ys = second.next()) {
    for (std::size_t i = 0; i < xs.size(); ++i) visit(xs[i], ys[i]);
  }
}

}  // namespace opcheck
