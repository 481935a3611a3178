#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "dumps/dump.hpp"

namespace opcheck::suite {

/// Whether the file is meant as a suite. A broken one counts, so that it is refused and not overlooked.
bool is_suite(const std::filesystem::path& file);

/// Adds the cases of one folder's suites, whose tensors are generated when loaded. `prefix` starts each id.
void read_suites(const std::vector<std::filesystem::path>& files, const std::string& prefix,
                 const DumpHints& hints, DumpSink& dump);

}  // namespace opcheck::suite
