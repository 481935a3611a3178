#include "runner/extract/exact.hpp"

#include "backends/evaluated.hpp"

namespace opcheck {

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
