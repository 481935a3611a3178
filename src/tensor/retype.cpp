#include "tensor/retype.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/errors.hpp"

namespace opcheck {

Tensor reinterpreted(const Tensor& bits, DType dtype) {
  if (bits.size() == 0) return Tensor::zeros(dtype, bits.shape());
  Index lowest = 0;
  Index highest = 0;
  for (int axis = 0; axis < bits.rank(); ++axis)
    (bits.strides()[axis] < 0 ? lowest : highest) += bits.strides()[axis] * (bits.shape()[axis] - 1);
  const Index width = size_of(bits.dtype());
  const std::string_view storage(reinterpret_cast<const char*>(bits.data()) + lowest * width,
                                 (highest - lowest + 1) * width);
  return Tensor::over(storage, std::make_shared<Tensor>(bits), dtype, bits.shape(), bits.strides(), -lowest);
}

Tensor narrowed_if_exact(const Tensor& wide, DType dtype) {
  if (wide.dtype() != DType::fp32) return wide;
  const Tensor dense = wide.contiguous();
  const std::span values(reinterpret_cast<const float*>(dense.data()), dense.size());
  if (dtype != DType::bf16) {
    const auto fits = [dtype](float x) { return std::isnan(x) || round_to(dtype, x) == x; };
    return std::ranges::all_of(values, fits) ? dense.converted(dtype) : wide;
  }
  // bf16 is the upper half of fp32, which is far quicker to take than to round.
  Tensor narrow = Tensor::zeros(dtype, wide.shape());
  for (Index i = 0; i < std::ssize(values); ++i) {
    const std::byte* element = dense.data() + 4 * i;
    if ((element[0] | element[1]) != std::byte{0}) return wide;
    std::memcpy(narrow.writable_data() + 2 * i, element + 2, 2);
  }
  return narrow;
}

Tensor converted_exactly(const Tensor& tensor, DType dtype) {
  Tensor converted = is_float(dtype) ? narrowed_if_exact(tensor, dtype) : tensor;
  if (converted.dtype() == dtype) return converted;
  converted = tensor.converted(dtype);
  for (Index i = 0, count = tensor.size(); i < count; ++i) {
    const long double was = tensor.at(i);
    const long double is = converted.at(i);
    if (was == is || (std::isnan(was) && std::isnan(is))) continue;
    reject("its element {} is {}, which {} does not hold", to_string(unravel(i, tensor.shape())),
           static_cast<double>(was), name(dtype));
  }
  return converted;
}

}  // namespace opcheck
