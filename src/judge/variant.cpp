#include "judge/variant.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace opcheck {

std::string variant_of(const Reading& reading) {
  std::string text = to_string(reading.guessed);
  if (reading.operand_dtype)
    text += fmt::format("{}operands rounded to {}", text.empty() ? "" : ", ", name(*reading.operand_dtype));
  return text;
}

const Reading* find_reading(const std::vector<Reading>& readings, const std::string& variant) {
  const auto found = std::ranges::find(readings, variant, variant_of);
  return found == readings.end() ? nullptr : &*found;
}

}  // namespace opcheck
