#include "backends/onednn/execute.hpp"

#include <cstring>
#include <unordered_map>

#include "base/errors.hpp"

namespace opcheck::onednn {
namespace {

dnnl::memory::data_type data_type(DType dtype) {
  using Type = dnnl::memory::data_type;
  switch (dtype) {
    case DType::fp32: return Type::f32;
    case DType::fp16: return Type::f16;
    case DType::bf16: return Type::bf16;
#if OPCHECK_DNNL_AT_LEAST(3, 4)
    case DType::fp8_e4m3: return Type::f8_e4m3;
    case DType::fp8_e5m2: return Type::f8_e5m2;
#endif
    // Its integer kernels compute in fp32 and saturate: they are for quantised data, not for these operators.
    default: decline("no {} kernels", name(dtype));
  }
}

}  // namespace

Desc plain(DType dtype, Shape shape, int rank) {
  if (rank > rank_of(shape)) shape.insert(shape.begin(), rank - rank_of(shape), 1);
  return {shape, data_type(dtype), row_major_strides(shape)};
}

Desc any_layout(DType dtype, const Shape& shape) {
  return {shape, data_type(dtype), dnnl::memory::format_tag::any};
}

Computed execute(const dnnl::primitive_desc_base& primitive, const Replay& replay, const Desc& result,
                 const std::map<int, Input>& inputs, const std::optional<Tensor>& start) {
  dnnl::stream stream(cpu());
  const auto in_chosen_layout = [&](int argument, const dnnl::memory& given) {
    const Desc chosen = primitive.query_md(dnnl::query::exec_arg_md, argument);
    return chosen == given.get_desc() || chosen.is_zero() ? given : dnnl::memory(chosen, cpu());
  };
  const auto copy = [&](dnnl::memory from, dnnl::memory to) {
    if (from.get() != to.get()) dnnl::reorder(from, to).execute(stream, from, to);
  };

  std::unordered_map<int, dnnl::memory> arguments;
  for (const auto& [argument, input] : inputs) {
    const dnnl::memory given(input.desc, cpu(), const_cast<std::byte*>(input.tensor.data()));
    arguments[argument] = in_chosen_layout(argument, given);
    copy(given, arguments[argument]);
  }
  Tensor output = Tensor::zeros(replay.arguments.dtype, replay.shape);
  if (start)
    std::memcpy(output.writable_data(), start->contiguous().data(), output.size() * size_of(output.dtype()));
  const dnnl::memory wanted(result, cpu(), output.writable_data());
  arguments[DNNL_ARG_DST] = in_chosen_layout(DNNL_ARG_DST, wanted);

  dnnl::primitive(primitive.get()).execute(stream, arguments);
  copy(arguments[DNNL_ARG_DST], wanted);
  stream.wait();
  return {{output}, primitive.impl_info_str()};
}

}  // namespace opcheck::onednn
