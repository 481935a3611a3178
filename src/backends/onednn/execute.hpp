#pragma once

// Between opcheck's tensors and oneDNN's memory.

#include <map>

#include "backends/backend.hpp"
#include "backends/onednn/seam.hpp"

namespace opcheck::onednn {

/// A row-major array, with leading axes of 1 added up to `rank`. Unsupported for a dtype that oneDNN lacks.
Desc plain(DType dtype, Shape shape, int rank = 1);
inline Desc plain(const Tensor& tensor, int rank = 1) { return plain(tensor.dtype(), tensor.shape(), rank); }

/// The same array, in whichever layout the primitive likes best.
Desc any_layout(DType dtype, const Shape& shape);

/// One of a primitive's inputs. It is reordered if the primitive chose another layout than `desc`.
struct Input {
  Input(const Tensor& source, Desc layout) : tensor(source.contiguous()), desc(std::move(layout)) {}
  Input(const Tensor& source) : Input(source, plain(source)) {}  // NOLINT(google-explicit-constructor)

  Tensor tensor;
  Desc desc;
};

/// Runs a primitive whose result is laid out as `result`. `start` is what that holds beforehand, if it
/// matters.
Computed execute(const dnnl::primitive_desc_base& primitive, const Replay& replay, const Desc& result,
                 const std::map<int, Input>& inputs, const std::optional<Tensor>& start = std::nullopt);

}  // namespace opcheck::onednn
