#pragma once

// All that differs between oneDNN 2 and 3: version 2 makes a primitive descriptor from an operation
// descriptor, and version 3 directly. Each function throws dnnl::error if there is no implementation.

#include <oneapi/dnnl/dnnl.hpp>

#define OPCHECK_DNNL_AT_LEAST(major, minor) \
  (DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= (major)*100 + (minor))

namespace opcheck::onednn {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Flags = dnnl::normalization_flags;

inline constexpr dnnl::prop_kind kInference = dnnl::prop_kind::forward_inference;

inline const dnnl::engine& cpu() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

#if OPCHECK_DNNL_AT_LEAST(3, 0)

/// For primitives whose arguments are the same in both versions.
template <class Primitive, class... Args>
dnnl::primitive_desc describe(const dnnl::primitive_attr& attributes, const Args&... args) {
  return typename Primitive::primitive_desc(cpu(), args..., attributes);
}

inline dnnl::primitive_desc eltwise(dnnl::algorithm kind, const Desc& data, float alpha, float beta) {
  return describe<dnnl::eltwise_forward>({}, kInference, kind, data, data, alpha, beta);
}

template <class Norm>
dnnl::primitive_desc normalization(dnnl::prop_kind kind, const Desc& data, float epsilon, Flags flags) {
  return describe<Norm>({}, kind, data, data, epsilon, flags);
}

inline dnnl::primitive_desc softmax(dnnl::algorithm kind, const Desc& data, int axis) {
  return describe<dnnl::softmax_forward>({}, kInference, kind, data, data, axis);
}

#else

template <class Primitive, class... Args>
dnnl::primitive_desc describe(const dnnl::primitive_attr& attributes, const Args&... args) {
  return typename Primitive::primitive_desc(typename Primitive::desc(args...), attributes, cpu());
}

inline dnnl::primitive_desc eltwise(dnnl::algorithm kind, const Desc& data, float alpha, float beta) {
  return describe<dnnl::eltwise_forward>({}, kInference, kind, data, alpha, beta);
}

template <class Norm>
dnnl::primitive_desc normalization(dnnl::prop_kind kind, const Desc& data, float epsilon, Flags flags) {
  return describe<Norm>({}, kind, data, epsilon, flags);
}

inline dnnl::primitive_desc softmax(dnnl::algorithm kind, const Desc& data, int axis) {
  return describe<dnnl::softmax_v2_forward>({}, kInference, kind, data, data, axis);
}

#endif

}  // namespace opcheck::onednn
