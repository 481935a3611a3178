#pragma once

// Dumps of the Ascend Transformer Boost library, as msit and msProbe write them.

#include <filesystem>
#include <string>
#include <vector>

#include "dumps/dump.hpp"

namespace opcheck {

/// Whether `folder` is that of an ATB operation or graph.
bool is_atb_operation(const std::filesystem::path& folder);

/// Adds a call for each built-in operation in or below `folders`, which lie in or below `input`.
void read_atb_operations(const std::filesystem::path& input,
                         const std::vector<std::filesystem::path>& folders, const DumpHints& hints,
                         DumpSink& dump);

}  // namespace opcheck
