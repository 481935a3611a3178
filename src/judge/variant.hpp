#pragma once

// A result names the reading that the judge chose by its variant, which outlives the run in a journal.

#include "judge/judge.hpp"

namespace opcheck {

std::string variant_of(const Reading& reading);

/// The reverse, or null.
const Reading* find_reading(const std::vector<Reading>& readings, const std::string& variant);

}  // namespace opcheck
