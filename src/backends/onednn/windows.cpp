// oneDNN's pooling and resampling primitives.

#include "backends/onednn/execute.hpp"
#include "base/errors.hpp"
#include "ops/shapes.hpp"

namespace opcheck::onednn {
namespace {

/// The input and the forward result's shape, each as [1, planes, ...].
struct Planes {
  Planes(const Replay& r, int dimensions)
      : input(operand_in_call_dtype(r, "input")), backward(!r.op.forward.empty()) {
    const auto flattened = [dimensions](const Shape& of) {
      Shape result{1, element_count(without_last(of, dimensions))};
      result.insert(result.end(), of.end() - dimensions, of.end());
      return result;
    };
    shape = flattened(backward ? r.arguments.tensor("grad_output").shape() : r.shape);
    input = input.reshaped(flattened(input.shape()));
  }

  [[nodiscard]] Desc result() const { return plain(input.dtype(), shape); }
  [[nodiscard]] Tensor incoming(const Replay& r) const {
    return operand_in_call_dtype(r, "grad_output").reshaped(shape);
  }

  Tensor input;
  bool backward;
  Shape shape;
};

Computed pool(const Replay& r, int dimensions, bool largest) {
  const Arguments& a = r.arguments;
  const Planes p(r, dimensions);
  if (a.has("divisor_override") || (!largest && a.flag("ceil_mode") && a.flag("count_include_pad")))
    decline("no kernel with this divisor");
  Dims size(dimensions);
  Dims stride(dimensions);
  Dims gaps(dimensions);
  Dims before(dimensions);
  Dims after(dimensions);
  for (int axis = 0; axis < dimensions; ++axis) {
    const Index from = p.input.extent(axis + 2);
    const Index to = p.shape[axis + 2];
    if (a.has("output_size") && from % to != 0) decline("no kernel for windows of different sizes");
    size[axis] = a.has("output_size") ? from / to : a.integers("kernel_size", dimensions, 1)[axis];
    stride[axis] = a.integers("stride").empty() ? size[axis] : a.integers("stride", dimensions, 1)[axis];
    gaps[axis] = a.has("dilation") ? a.integers("dilation", dimensions, 1)[axis] - 1 : 0;
    before[axis] = a.has("padding") ? a.integers("padding", dimensions, 0)[axis] : 0;
    after[axis] = std::max(before[axis], (to - 1) * stride[axis] + (size[axis] - 1) * (gaps[axis] + 1) + 1 -
                                             from - before[axis]);
  }
  const Algorithm kind = largest                       ? Algorithm::pooling_max
                         : a.flag("count_include_pad") ? Algorithm::pooling_avg_include_padding
                                                       : Algorithm::pooling_avg_exclude_padding;
  const auto forward = describe<Pooling>({}, p.backward ? kTraining : kInference, kind, plain(p.input),
                                         p.result(), stride, size, gaps, before, after);
  if (!p.backward) return execute(forward, r, p.result(), {{DNNL_ARG_SRC, p.input}});

  Arrays inputs{{DNNL_ARG_DIFF_DST, p.incoming(r)}};
  if (largest) {
    const Desc places = forward.workspace_desc();
    const Array workspace(Tensor::zeros(DType::uint8, {static_cast<Index>(places.get_size())}), places);
    execute(forward, {{DNNL_ARG_SRC, p.input}},
            {{DNNL_ARG_DST, Tensor::zeros(p.input.dtype(), p.shape)}, {DNNL_ARG_WORKSPACE, workspace}});
    inputs.emplace(DNNL_ARG_WORKSPACE, workspace);
  }
  return execute(describe_backward<PoolingBackward>(forward, kind, plain(p.input), p.result(), stride, size,
                                                    gaps, before, after),
                 r, plain(p.input), inputs, DNNL_ARG_DIFF_SRC);
}

Computed resample(const Replay& r) {
  const Arguments& a = r.arguments;
  if (!a.text("mode").ends_with("linear") || a.flag("align_corners") || !a.has("size"))
    decline("it resamples as PyTorch does only linearly, to a given size, without aligned corners");
  const Planes p(r, a.tensor("input").rank() - 2);
  const auto forward = describe<dnnl::resampling_forward>({}, kTraining, Algorithm::resampling_linear,
                                                          plain(p.input), p.result());
  if (!p.backward) return execute(forward, r, p.result(), {{DNNL_ARG_SRC, p.input}});
  return execute(describe_backward<dnnl::resampling_backward>(forward, Algorithm::resampling_linear,
                                                              plain(p.input), p.result()),
                 r, plain(p.input), {{DNNL_ARG_DIFF_DST, p.incoming(r)}}, DNNL_ARG_DIFF_SRC);
}

}  // namespace

Kernels window_kernels() {
  Kernels kernels;
  for (const char* pass : {"", "_backward"}) {
    kernels[fmt::format("interpolate{}", pass)] = resample;
    for (const std::string_view kind : {"avg", "max", "adaptive_avg", "adaptive_max"}) {
      for (int n = 1; n <= 3; ++n) {
        kernels[fmt::format("{}_pool{}d{}", kind, n, pass)] = [n, kind](const Replay& r) {
          return pool(r, n, kind.ends_with("max"));
        };
      }
    }
  }
  return kernels;
}

}  // namespace opcheck::onednn
