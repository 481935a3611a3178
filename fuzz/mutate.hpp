#pragma once

#include <optional>
#include <random>
#include <string>
#include <string_view>

namespace opcheck::fuzz {

/// Changes one number of any text, or one value of a line of JSON, and leaves the syntax whole. Mutating
/// bytes alone would spend nearly every run on a syntax error. Nothing if there is no such place.
std::optional<std::string> with_hostile_value(std::string_view text, std::mt19937& random);

}  // namespace opcheck::fuzz
