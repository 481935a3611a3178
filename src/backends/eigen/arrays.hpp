#pragma once

// Between opcheck's tensors and Eigen's arrays. T is float, Eigen::half or Eigen::bfloat16.

#include <Eigen/Core>
#include <map>

#include "backends/backend.hpp"

namespace opcheck::eigen {

template <class T>
using Column = Eigen::Array<T, Eigen::Dynamic, 1>;
template <class T>
using Rows = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class T>
const T* elements(const Tensor& tensor) {
  return reinterpret_cast<const T*>(tensor.data());
}

template <class T>
T* writable(Tensor& tensor) {
  return reinterpret_cast<T*>(tensor.writable_data());
}

/// These take contiguous tensors.
template <class T>
Eigen::Map<const Column<T>> flat(const Tensor& tensor) {
  return {elements<T>(tensor), tensor.size()};
}

/// The matrix number `index` of a stack of them.
template <class T>
Eigen::Map<const Rows<T>> matrix(const Tensor& tensor, Index rows, Index columns, Index index = 0) {
  return {elements<T>(tensor) + index * rows * columns, rows, columns};
}

template <class T>
Eigen::Map<Rows<T>> writable_matrix(Tensor& tensor, Index rows, Index columns, Index index = 0) {
  return {writable<T>(tensor) + index * rows * columns, rows, columns};
}

template <class T>
T number(double value) {
  return static_cast<T>(static_cast<float>(value));
}

inline Tensor blank_result(const Replay& replay) {
  return Tensor::zeros(replay.arguments.dtype, replay.shape);
}

/// An operand in the call's dtype, broadcast to `shape`.
inline Tensor spread(const Replay& replay, const std::string& name, const Shape& shape) {
  return operand_in_call_dtype(replay, name).expanded(shape).contiguous();
}

using Kernels = std::map<std::string, Tensor (*)(const Replay&)>;

// Each has a file, and takes fp32, fp16 or bf16.
Kernels elementwise_kernels(DType dtype);
Kernels product_kernels(DType dtype);
Kernels row_kernels(DType dtype);

/// Family<T>::kernels() for the T of `dtype`.
template <template <class> class Family>
Kernels kernels_for(DType dtype) {
  if (dtype == DType::fp16) return Family<Eigen::half>::kernels();
  if (dtype == DType::bf16) return Family<Eigen::bfloat16>::kernels();
  return Family<float>::kernels();
}

}  // namespace opcheck::eigen
