#include "dumps/work.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "dumps/traits.hpp"

namespace opcheck {
namespace {

/// An index may list any extents, so these are never multiplied as integers.
struct Extents {
  [[nodiscard]] double size() const {
    return std::accumulate(shape.begin(), shape.end(), 1.0, [](double product, Index extent) {
      return std::min(product * static_cast<double>(std::max<Index>(extent, 0)), kLargest);
    });
  }

  /// From the end; 1 where there is no such axis.
  [[nodiscard]] double extent(std::size_t back) const {
    return shape.size() < back ? 1 : static_cast<double>(std::max<Index>(shape[shape.size() - back], 1));
  }

  static constexpr double kLargest = 1e30;

  Shape shape;
  bool is_weight = false;
};

struct CallShapes {
  explicit CallShapes(const Call& call) {
    const auto add = [](std::vector<Extents>& side, const TensorSource& source, bool is_weight) {
      if (source.statistics) side.push_back({source.statistics->shape, is_weight});
    };
    if (call.is_traced) {
      for (const TracedTensor& tensor : call.traced_inputs)
        add(inputs, tensor.source, !tensor.parameter.empty());
      for (const TracedTensor& tensor : call.traced_outputs) add(outputs, tensor.source, false);
    } else {
      for (const auto& [name, source] : call.inputs) add(inputs, source, name == "weight");
      for (const TensorSource& source : call.outputs) add(outputs, source, false);
    }
    for (auto* side : {&inputs, &outputs}) std::ranges::stable_sort(*side, std::greater(), &Extents::size);
  }

  std::vector<Extents> inputs, outputs;  ///< Largest first
};

/// The three tensors of a product hold m·k, k·n and m·n elements, whichever of them is the result, so the
/// root of their product is m·k·n. Batches and experts make that root too large, and are divided out.
double product_work(const CallShapes& shapes) {
  if (shapes.inputs.size() < 2) return 0;
  const Extents& a = shapes.inputs[0];
  const Extents& b = shapes.inputs[1];
  if (shapes.outputs.empty()) return std::min(a.size() * b.extent(1), b.size() * a.extent(1));
  // Where two of the tensors have leading axes and the third has none, those axes are rows.
  double matrices = 1;
  int stacked = 0;
  for (const Extents* tensor : {&a, &b, shapes.outputs.data()}) {
    matrices = std::max(matrices, tensor->size() / (tensor->extent(1) * tensor->extent(2)));
    stacked += tensor->shape.size() > 2 ? 1 : 0;
  }
  return std::sqrt(a.size() * b.size() * shapes.outputs[0].size() / (stacked == 2 ? 1 : matrices));
}

/// Every matrix among the operands meets each token, whether or not the dump marks it as a weight.
double recurrent_work(const CallShapes& shapes) {
  double weights = 0;
  for (const Extents& input : shapes.inputs) weights += input.shape.size() == 2 ? input.size() : 0;
  const auto sequence =
      std::ranges::find_if(shapes.inputs, [](const Extents& x) { return x.shape.size() == 3; });
  return sequence == shapes.inputs.end() ? 0 : weights * sequence->size() / sequence->extent(1);
}

/// Whether the operands are those of a fused layer: a batch of sequences, and several matrices of its width.
bool is_like_layer(const CallShapes& shapes) {
  return std::ranges::any_of(shapes.inputs, [&](const Extents& sequence) {
    const auto fits = [&](const Extents& x) {
      return x.shape.size() == 2 && x.extent(1) == sequence.extent(1);
    };
    return sequence.shape.size() == 3 && std::ranges::count_if(shapes.inputs, fits) >= 2;
  });
}

/// Each element of a weight matrix meets every row of the largest other operand.
double weights_work(const CallShapes& shapes) {
  double weights = 0;
  double rows = 0;
  for (const Extents& input : shapes.inputs) {
    if (input.is_weight && input.shape.size() >= 2) weights += input.extent(1) * input.extent(2);
    if (!input.is_weight) rows = std::max(rows, input.size() / input.extent(1));
  }
  return weights * rows;
}

/// Each result sums over one filter.
double convolution_work(const CallShapes& shapes) {
  if (shapes.outputs.empty()) return 0;
  const auto filters = std::ranges::find(shapes.inputs, true, &Extents::is_weight);
  const Extents& weight = filters != shapes.inputs.end() ? *filters : shapes.inputs[1];
  return shapes.outputs[0].size() * weight.size() / weight.extent(weight.shape.size());
}

/// Two products, in which each query meets each key. The tokens are the longer of the two axes before the
/// last.
double attention_work(const CallShapes& shapes) {
  double tokens = 1;
  for (const Extents& input : shapes.inputs) {
    if (!input.is_weight)
      tokens = std::max({tokens, input.extent(2), input.shape.size() > 2 ? input.extent(3) : 1});
  }
  return shapes.outputs.empty() ? 0 : 2 * shapes.outputs[0].size() * tokens;
}

}  // namespace

double estimated_work(const Call& call) {
  const CallShapes shapes(call);
  const Traits traits = traits_of(call);
  double work = 0;
  for (const Extents& output : shapes.outputs) work += output.size();
  work = std::max(work, 1.0);
  const bool picks_rows = traits.has(Trait::gathers);
  if (!shapes.inputs.empty() && !picks_rows) work = std::max(work, shapes.inputs[0].size());
  if (picks_rows) return work;
  const double gradients =
      call.backward ? static_cast<double>(std::min<std::size_t>(shapes.outputs.size(), 2)) : 1;
  if (traits.has(Trait::attention)) return std::max(work, gradients * attention_work(shapes));
  const bool is_convolution = traits.has(Trait::convolution);
  if (traits.has(Trait::product) && !is_convolution) return std::max(work, product_work(shapes));
  if (traits.has(Trait::recurrent)) return std::max(work, gradients * recurrent_work(shapes));
  if (is_convolution && shapes.inputs.size() >= 2 &&
      std::min(shapes.inputs[0].shape.size(), shapes.inputs[1].shape.size()) > 2)
    return std::max(work, gradients * convolution_work(shapes));
  // A kernel or a module of unknown meaning most likely multiplies by its weights.
  const bool is_opaque = call.is_custom || call.kind == Call::Kind::module;
  if (is_opaque) return std::max(work, weights_work(shapes));
  return call.op == nullptr && is_like_layer(shapes) ? std::max(work, recurrent_work(shapes)) : work;
}

}  // namespace opcheck
