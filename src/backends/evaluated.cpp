#include "backends/evaluated.hpp"

#include <cmath>

namespace opcheck {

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

}  // namespace opcheck
