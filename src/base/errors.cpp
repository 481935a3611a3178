#include "base/errors.hpp"

namespace opcheck {

std::string with_zeros_spelled(std::string_view message) {
  std::string text;
  for (const char& c : message) text += c == '\0' ? "\\x00" : std::string_view(&c, 1);
  return text;
}

}  // namespace opcheck
