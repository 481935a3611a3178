// libFuzzer's entry points. One program holds every target, and OPCHECK_FUZZ_TARGET names the one to run.

#include <fmt/core.h>

#include <cstdint>
#include <cstdlib>

#include "mutate.hpp"
#include "support.hpp"
#include "targets.hpp"

namespace {

opcheck::fuzz::Target target = nullptr;

}  // namespace

extern "C" {

std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  const char* chosen = std::getenv("OPCHECK_FUZZ_TARGET");  // NOLINT(concurrency-mt-unsafe)
  for (const auto& [name, run] : opcheck::fuzz::targets()) {
    if (chosen != nullptr && name == chosen) target = run;
  }
  if (target != nullptr) return 0;
  fmt::print(stderr, "Set OPCHECK_FUZZ_TARGET to one of:\n");
  for (const auto& [name, run] : opcheck::fuzz::targets()) fmt::print(stderr, "  {}\n", name);
  std::_Exit(2);
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  // The fuzzer learns the words that give a fault away, and a refusal may quote its input.
  if (!opcheck::fuzz::tells_of_a_fault(bytes)) target(bytes);
  return 0;
}

std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  using namespace opcheck::fuzz;  // NOLINT(google-build-using-namespace)
  std::mt19937 random(seed);
  const unsigned tenths_by_value = target == operators ? 9 : target == indexes || target == atb ? 7 : 3;
  if (random() % 10 < tenths_by_value) {
    const auto changed = with_hostile_value({reinterpret_cast<const char*>(data), size}, random);
    if (changed && changed->size() <= most) return changed->copy(reinterpret_cast<char*>(data), most);
  }
  return LLVMFuzzerMutate(data, size, most);
}

}  // extern "C"
