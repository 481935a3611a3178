#include "dumps/native/gradients.hpp"

#include <fmt/core.h>

#include "dumps/native/lines.hpp"

namespace opcheck::native {

GradientRecords::GradientRecords(std::string_view text) {
  for_each_line_with(R"("gradient")", text, [&](std::string_view line) {
    // A broken line is reported in its own place.
    attempt([&] {
      const Json record = parse_json(line);
      if (member(record, "record") != "gradient" || !member(record, "id").is_string()) return;
      std::string_view& first =
          lines_[fmt::format("{} {}", member(record, "output").dump(), record["id"].get<std::string>())];
      if (first.empty()) first = line;
    });
  });
}

void GradientRecords::add_to(Call& call, const Json& record, const TensorReader& read_tensor) const {
  if (call.obstacle || !member(record, "id").is_string()) return;
  for (int output = 0; output < std::ssize(call.outputs); ++output) {
    const std::string_view* line = lines_.find(fmt::format("{} {}", output, record["id"].get<std::string>()));
    if (line == nullptr) continue;
    TensorSource gradient;
    // The error is raised if the gradient is needed, and never costs the call its verdict.
    if (const auto obstacle = attempt([&] { gradient = read_tensor(member(parse_json(*line), "tensor")); }))
      gradient.load = [obstacle]() -> Tensor { throw_obstacle(*obstacle); };
    call.output_gradients.emplace(output, std::move(gradient));
  }
}

}  // namespace opcheck::native
