// The operators of ONNX, ATB and torch_npu, which tests/pytorch/test_spoiled_outputs.py cannot reach from
// PyTorch.

#include <cmath>
#include <set>

#include "dumps/dump.hpp"
#include "runner/check_setup.hpp"
#include "runner/extract/exact.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

enum class Hardship : unsigned char { masks, uneven_rows, constant_rows };

Tensor with_hardship(const Tensor& x, Hardship hardship) {
  std::vector<double> values = x.values();
  const Index width = x.extent(-1);
  for (Index i = 0; i < std::ssize(values); ++i) {
    if (hardship == Hardship::masks && i % width % 3 > 0) values[i] = -100;
    if (hardship == Hardship::uneven_rows && i / width % 3 == 0) values[i] *= 300;
    if (hardship == Hardship::constant_rows && i >= width)
      values[i] = 1000 * (1 + values[i] * ulp(x.dtype(), 1));
  }
  return Tensor::of(x.dtype(), x.shape(), values);
}

/// The call's arguments with its first floating-point operand made hard, and the exact results as its
/// outputs.
Arguments hard_call(const Call& call, Hardship hardship, const JudgeContext& context) {
  const Operator& op = *call.op;
  Arguments a{&op.signature, {}, call.attributes, {}};
  for (const auto& [name, source] : call.inputs) a.tensors.emplace(name, source.load());
  for (const Parameter& parameter : op.signature.parameters()) {
    const auto found = a.tensors.find(parameter.name);
    if (found == a.tensors.end() || !is_float(found->second.dtype()) || found->second.rank() == 0) continue;
    found->second = with_hardship(found->second, hardship);
    break;
  }
  a.dtype = default_result_dtype(op, a);
  a = a.with(readings_of(op, a, false)[0].guessed);
  std::vector<Tensor> outputs;
  Arguments shaped = a;
  for (const Output& output : op.formula(a)) {
    const DType later = output.exact && !outputs.empty() ? DType::fp64 : a.dtype;
    outputs.push_back(Tensor::zeros(later, output.shape));
  }
  shaped.outputs = outputs;
  const std::vector<Tensor> exact = exact_outputs(op, shaped, {}, context);
  for (std::size_t i = 0; i < exact.size(); ++i) a.outputs.push_back(exact[i].converted(outputs[i].dtype()));
  return a;
}

/// Whether a quarter of the values are large enough for their loss to matter.
bool has_values_to_lose(const Tensor& y) {
  const auto matters = [](double value) { return std::isfinite(value) && std::abs(value) > 0.05; };
  return 4 * std::ranges::count_if(y.values(), matters) > y.size();
}

TEST(SpoiledForms, NoZeroedOrNegatedOutputPasses) {
  const CheckSetup setup{Options()};
  const Procedure procedure = setup.procedure();
  std::set<std::string> tried;
  std::set<std::string> caught;
  for (const Call& call : read_dump(source_path("cases/quick"), {}).calls) {
    if (call.obstacle || call.op->reads_outputs) continue;
    const Operator& op = *call.op;
    const bool is_form =
        op.name.starts_with("onnx_") || op.name.starts_with("atb_") || op.name.starts_with("npu_");
    if (!is_form || !tried.insert(op.name).second) continue;
    for (const Hardship hardship : {Hardship::masks, Hardship::uneven_rows, Hardship::constant_rows}) {
      const Arguments a = hard_call(call, hardship, procedure.context);
      for (std::size_t number = 0; number < a.outputs.size(); ++number) {
        const Tensor& y = a.outputs[number];
        for (const double factor : {0.0, -1.0}) {
          if (!has_values_to_lose(y) || (factor < 0 && !is_float(y.dtype()))) continue;
          Candidates outputs{.list = {}, .form = OutputForm::given};
          for (const Tensor& output : a.outputs) outputs.list.push_back({output, call.id});
          outputs.list[number].tensor =
              mapped(y, y.dtype(), [factor](double value) { return factor * value; });
          Result result;
          judge(op, a, {Reading()}, outputs, procedure.thresholds, procedure.context, result);
          EXPECT_TRUE(result.verdict == Verdict::fail || result.unchecked)
              << call.id << ", output " << number << ", hardship " << static_cast<int>(hardship) << ": "
              << to_string(result.verdict) << " " << result.message;
          if (result.verdict == Verdict::fail) caught.insert(op.name);
        }
      }
    }
  }
  EXPECT_GE(caught.size(), 25U);
  EXPECT_GE(10 * caught.size(), 9 * tried.size());
}

}  // namespace
}  // namespace opcheck::test
