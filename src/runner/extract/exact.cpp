#include "runner/extract/exact.hpp"

#include <cmath>

namespace opcheck {
namespace {

Tensor evaluated(const Output& output, DType dtype, const Setting& setting, ThreadPool& pool) {
  Tensor exact = Tensor::zeros(dtype, output.shape);
  if (exact.size() == 0) return exact;
  const Program program(output.value);
  Computation computation(program, setting, pool);
  computation.prepare();
  const Shape strides = row_major_strides(output.value.shape());
  const Tiling tiling = program.tiling(program.root());
  pool.for_each(tiling.blocks.count(), [&](Index block) {
    Evaluator evaluator(computation);
    evaluator.begin_block(tiling.blocks[block]);
    const Partition tiles(tiling.blocks[block], tiling.tile_elements);
    for (Index tile = 0; tile < tiles.count(); ++tile) {
      const Box box = tiles[tile];
      const Index count = box.size();
      std::vector<double> nearest(count);
      std::vector<double> rests(count);
      setting.arithmetic->store(nearest.data(), rests.data(), evaluator.evaluate(box).value.get(), count);
      for (Index i = 0; i < count; ++i) {
        long double value = nearest[i];
        if (!is_float(dtype) && std::isfinite(rests[i])) value += rests[i];
        const Index place = output.place_of(box.element(i).offset(strides.data()));
        write_element(dtype, exact.writable_data() + place * size_of(dtype), value);
      }
    }
  });
  return exact;
}

}  // namespace

std::vector<Tensor> exact_outputs(const Operator& op, const Arguments& arguments, const Reading& reading,
                                  const JudgeContext& context) {
  const Outputs expected = op.formula(arguments.with(reading.guessed));
  std::vector<Tensor> exact;
  for (std::size_t i = 0; i < arguments.outputs.size(); ++i) {
    const DType dtype = arguments.outputs[i].dtype();
    const bool wide = dtype == DType::fp64 || !holds(DType::fp64, dtype);
    const Arithmetic* arithmetic = &context.instruction_set.arithmetic(DType::fp64);
    if (wide || context.reference == ReferenceMode::mpfr) arithmetic = &context.mpfr;
    exact.push_back(evaluated(held_in(dtype, expected.at(i)), wide ? dtype : DType::fp64,
                              {arithmetic, nullptr, {}, false, reading.operand_dtype}, context.pool));
  }
  return exact;
}

}  // namespace opcheck
