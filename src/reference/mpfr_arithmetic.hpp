#pragma once

#include <memory>
#include <string>

#include "reference/primitives.hpp"

namespace opcheck {

constexpr int kFewestMpfrBits = 64;
constexpr int kMostMpfrBits = 4096;

/// Every primitive correctly rounded to `bits` bits, with no practical limit on the exponent.
std::shared_ptr<const Arithmetic> make_mpfr_arithmetic(int bits);

std::string mpfr_library_version();

}  // namespace opcheck
