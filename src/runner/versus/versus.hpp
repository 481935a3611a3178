#pragma once

#include <filesystem>

#include "opcheck/report.hpp"

namespace opcheck {

/// Judges each result of one JSON report by how its errors compare with those of the same call in another.
/// The report that it returns has a result for every call of either.
Report judge_versus(const std::filesystem::path& device, const std::filesystem::path& golden);

}  // namespace opcheck
