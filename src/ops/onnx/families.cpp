#include "ops/onnx/families.hpp"

#include "base/errors.hpp"

namespace opcheck {
namespace onnx {

Index from_front(Index index, Index extent) {
  if (index < -extent || index >= extent)
    reject("the index {} is outside an axis of {} elements", index, extent);
  return index < 0 ? index + extent : index;
}

}  // namespace onnx

std::vector<Operator> onnx_operators() {
  std::vector<Operator> operators;
  for (const auto family : {onnx::elementwise_family, onnx::indexing_family, onnx::quantization_family,
                            onnx::resize_family, onnx::row_family, onnx::window_family}) {
    for (Operator& op : family()) operators.push_back(std::move(op));
  }
  for (const Operator& op : onnx::runtime_attention_family())
    operators.push_back(op.with(Trait::attention | Trait::softmax));
  return operators;
}

}  // namespace opcheck
