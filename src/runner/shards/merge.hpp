#pragma once

#include <filesystem>
#include <utility>
#include <vector>

#include "runner/check/run_record.hpp"

namespace opcheck {

/// A report, and the file that it came from.
using SavedShard = std::pair<std::filesystem::path, RecordedReport>;

/// The report of the whole run. An Error unless these are all of its shards, each once. One report that is
/// whole already stands for itself.
RecordedReport merge_shards(std::vector<SavedShard> shards);

/// Adds what one part of a run says of its time and its machine to what the others say.
void add_part(RunInfo& whole, const RunInfo& part);

/// Adds a name to a list such as "A; B", unless it is there.
void add_distinct(std::string& list, const std::string& name);

}  // namespace opcheck
