#pragma once

#include <string>

#include "opcheck/report.hpp"

namespace opcheck {

/// For people, as the program prints it: the verdict, its cause and the worst element.
std::string describe(const Result& result);
std::string describe(const Report& report);

}  // namespace opcheck
