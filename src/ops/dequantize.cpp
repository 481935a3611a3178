#include "ops/dequantize.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "ops/families.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck {
namespace {

constexpr const char* kWeightRounding = "weight_rounding";

struct GroupParameters {
  std::vector<double> scales, zero_points, offsets;
};

GroupParameters parameters_of(const QuantizedMatrix& matrix) {
  const Tensor& codes = matrix.codes;
  if (size_of(codes.dtype()) != 1 || codes.dtype() == DType::boolean)
    reject("quantized elements must have 8 bits or fewer, and these are {}", name(codes.dtype()));
  const Shape& shape = matrix.scales.shape();
  if (codes.rank() != 2 || shape.size() != 2 || shape[1] != codes.extent(1) ||
      std::ssize(matrix.groups) != codes.extent(0) ||
      std::ranges::any_of(matrix.groups, [&](Index group) { return group < 0 || group >= shape[0]; })) {
    reject("scales for {} groups and lines do not fit a matrix of {} terms and lines", to_string(shape),
           to_string(codes.shape()));
  }
  const auto values = [&](const std::optional<Tensor>& given) {
    return given ? given->expanded(shape).values() : std::vector<double>(element_count(shape));
  };
  return {matrix.scales.values(), values(matrix.zero_points), values(matrix.offsets)};
}

/// weight(code, zero point, scale, offset) for each element. Empty if `Stored` does not hold one of them.
template <class Stored, class Weight>
std::optional<Tensor> weights_in(const QuantizedMatrix& matrix, Weight weight) {
  const GroupParameters p = parameters_of(matrix);
  const Tensor codes = matrix.codes.contiguous();
  const float* decoded = decoding_table(codes.dtype());
  const Index lines = codes.extent(1);
  Tensor weights = Tensor::zeros(sizeof(Stored) == 4 ? DType::fp32 : DType::fp64, codes.shape());
  const auto* in = reinterpret_cast<const unsigned char*>(codes.data());
  auto* out = reinterpret_cast<Stored*>(weights.writable_data());
  for (const Index group : matrix.groups) {
    for (Index i = group * lines; i < (group + 1) * lines; ++i) {
      const double value = weight(decoded[*in++], p.zero_points[i], p.scales[i], p.offsets[i]);
      *out = static_cast<Stored>(value);
      if (*out++ != value && !std::isnan(value)) return std::nullopt;
    }
  }
  return weights;
}

Tensor rounded_weights(const QuantizedMatrix& matrix, const std::string& form, DType dtype) {
  const auto round = [dtype](double x) { return round_to(dtype, x); };
  const bool is_once = form == "once";
  const bool is_stepwise = form == "each_step";
  return *weights_in<float>(matrix, [&](double code, double zero_point, double scale, double offset) {
    if (is_once) return round((code - zero_point) * scale + offset);
    if (is_stepwise) return round(round(round(code - zero_point) * scale) + offset);
    return round(code * scale + round(offset - zero_point * scale));
  });
}

}  // namespace

Shape consecutive_groups(Index terms, Index size) {
  Shape groups(table_size(terms));
  for (Index i = 0; i < terms; ++i) groups[i] = i / std::max<Index>(size, 1);
  return groups;
}

Tensor dequantized(const QuantizedMatrix& matrix) {
  const auto weight = [](double code, double zero_point, double scale, double offset) {
    return (code - zero_point) * scale + offset;
  };
  std::optional<Tensor> weights = weights_in<float>(matrix, weight);
  return weights ? *weights : *weights_in<double>(matrix, weight);
}

Expr times_quantized(const TypedExpr& input, const QuantizedMatrix& matrix, const Arguments& a) {
  const std::string form = a.text(kWeightRounding);
  const bool is_rounded = form != "none" && is_16_bit_float(input.dtype());
  return multiply(input, is_rounded ? rounded_weights(matrix, form, input.dtype()) : dequantized(matrix),
                  a.dtype)
      .value;
}

std::vector<Guess> weight_rounding_guess(const Arguments& a, bool) {
  const auto input = a.tensors.find(a.tensors.contains("input") ? "input" : "input.0");
  if (input == a.tensors.end() || !is_16_bit_float(input->second.dtype())) return {};
  // Once in Marlin and PyTorch's CUDA kernel, after each step in Triton kernels and on Ascend, and as a
  // multiply-add with a rounded addend in ONNX Runtime's CUDA kernel.
  return {
      {kWeightRounding,
       {std::string("none"), std::string("once"), std::string("each_step"), std::string("multiply_add")}}};
}

}  // namespace opcheck
