#pragma once

// All that differs between oneDNN 2 and 3: version 2 makes a primitive descriptor from an operation
// descriptor, and version 3 directly, with the destination always spelled out. Each function throws
// dnnl::error if there is no implementation.

#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>

#define OPCHECK_DNNL_AT_LEAST(major, minor) \
  (DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= (major)*100 + (minor))

static_assert(OPCHECK_DNNL_AT_LEAST(2, 6), "opcheck needs oneDNN 2.6 or later: name one with -Donednn_ROOT");

namespace opcheck::onednn {

using Algorithm = dnnl::algorithm;
using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Flags = dnnl::normalization_flags;

inline constexpr dnnl::prop_kind kInference = dnnl::prop_kind::forward_inference;
inline constexpr dnnl::prop_kind kTraining = dnnl::prop_kind::forward_training;

inline const dnnl::engine& cpu() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

#if OPCHECK_DNNL_AT_LEAST(3, 0)

using Softmax = dnnl::softmax_forward;
using SoftmaxBackward = dnnl::softmax_backward;
using Pooling = dnnl::pooling_forward;
using PoolingBackward = dnnl::pooling_backward;

template <class Primitive, class... Args>
auto describe(const dnnl::primitive_attr& attributes, const Args&... args) {
  return typename Primitive::primitive_desc(cpu(), args..., attributes);
}

template <class Primitive, class Forward, class... Args>
auto describe_backward(const Forward& forward, const Args&... args) {
  return typename Primitive::primitive_desc(cpu(), args..., forward);
}

/// An argument that only version 3 takes.
#define OPCHECK_DNNL_3_ONLY(argument) argument,

inline auto concatenation(int axis, const std::vector<Desc>& pieces) {
  return dnnl::concat::primitive_desc(cpu(), axis, pieces);
}

inline auto prelu(const Desc& data, const Desc& slopes) {
  return describe<dnnl::prelu_forward>({}, kInference, data, slopes, data);
}

#else

using Softmax = dnnl::softmax_v2_forward;
using SoftmaxBackward = dnnl::softmax_v2_backward;
using Pooling = dnnl::pooling_v2_forward;
using PoolingBackward = dnnl::pooling_v2_backward;

/// Version 2.6 plans an AVX-512 convolution in a global variable, so two threads that plan at once may get
/// kernels that give garbage.
inline std::mutex planning;

template <class Primitive, class... Args>
auto describe(const dnnl::primitive_attr& attributes, const Args&... args) {
  const std::scoped_lock lock(planning);
  return typename Primitive::primitive_desc(typename Primitive::desc(args...), attributes, cpu());
}

template <class Primitive, class Forward, class... Args>
auto describe_backward(const Forward& forward, const Args&... args) {
  const std::scoped_lock lock(planning);
  return typename Primitive::primitive_desc(typename Primitive::desc(args...), cpu(), forward);
}

#define OPCHECK_DNNL_3_ONLY(argument)

inline auto concatenation(int axis, const std::vector<Desc>& pieces) {
  return dnnl::concat::primitive_desc(axis, pieces, cpu());
}

inline auto prelu(const Desc& data, const Desc& slopes) {
  return describe<dnnl::prelu_forward>({}, kInference, data, slopes);
}

#endif

inline auto eltwise(dnnl::prop_kind pass, Algorithm kind, const Desc& data, float alpha, float beta) {
  return describe<dnnl::eltwise_forward>({}, pass, kind, data, OPCHECK_DNNL_3_ONLY(data) alpha, beta);
}

inline auto eltwise_backward(Algorithm kind, const Desc& data, float alpha, float beta) {
  return describe_backward<dnnl::eltwise_backward>(eltwise(kTraining, kind, data, alpha, beta), kind, data,
                                                   OPCHECK_DNNL_3_ONLY(data) data, alpha, beta);
}

template <class Norm>
auto normalization(dnnl::prop_kind pass, const Desc& data, float epsilon, Flags flags) {
  return describe<Norm>({}, pass, data, OPCHECK_DNNL_3_ONLY(data) epsilon, flags);
}

template <class Backward, class Forward>
auto normalization_backward(const Forward& forward, const Desc& data, float epsilon, Flags flags) {
  const bool has_parameters = (flags & (Flags::use_scale | Flags::use_shift)) != Flags::none;
  const auto pass = has_parameters ? dnnl::prop_kind::backward : dnnl::prop_kind::backward_data;
  return describe_backward<Backward>(forward, pass, data, OPCHECK_DNNL_3_ONLY(data) data, epsilon, flags);
}

}  // namespace opcheck::onednn
