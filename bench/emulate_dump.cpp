// Copies a dump, with its products as a device's model computes them. docs/devices.md has the results.
// usage: emulate_dump DUMP DEVICE NEW_FOLDER [ID]
// One column or channel of the call with this id is made 1% too large.

#include <cstdio>

#include "backends/emulated.hpp"
#include "dumps/native/writer.hpp"
#include "runner/check/check.hpp"

namespace {

opcheck::Tensor spoiled(const opcheck::Tensor& output) {
  constexpr double kGain = 1.01;
  std::vector<double> values = output.values();
  const opcheck::Index stride = output.size() / output.extent(0) / output.extent(1);
  for (opcheck::Index i = 0; i < output.size(); ++i)
    values[i] *= i / stride % output.extent(1) == 1 ? kGain : 1;
  return opcheck::Tensor::of(output.dtype(), output.shape(), values);
}

void copy_emulated(const std::vector<std::string>& arguments) {
  opcheck::Options options;
  options.input = arguments.at(0);
  options.backends = {std::string(opcheck::kEmulate) + arguments.at(1)};
  std::filesystem::create_directories(arguments.at(2));
  opcheck::native::Writer writer(arguments[2]);
  opcheck::check_and_visit(options, [&](const opcheck::Call& call, const opcheck::Result& result,
                                        const opcheck::Procedure& procedure) {
    if (result.verdict > opcheck::Verdict::fail) return;
    opcheck::Call emulated = opcheck::as_recorded(call, result, procedure);
    if (arguments.size() > 3 && call.id == arguments[3])
      emulated.outputs[0] = opcheck::held(spoiled(emulated.outputs[0].load()), call.id);
    writer.add(emulated);
  });
  writer.finish();
}

}  // namespace

int main(int count, char** words) {
  try {
    copy_emulated({words + 1, words + count});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "usage: emulate_dump DUMP DEVICE NEW_FOLDER [ID]: %s\n", error.what());
    return 2;
  }
}
