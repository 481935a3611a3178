#pragma once

// The JSON report of a shard or of `regress`, which also holds the run's ledger.

#include <array>

#include "base/json.hpp"
#include "runner/ledger.hpp"

namespace opcheck {

/// `more` is an object, whose members are added to the document.
std::string json_report(const Report& report, int exit_status, const Ledger& ledger, OrderedJson more);

LedgeredReport read_ledgered_report(const std::filesystem::path& file);

constexpr auto kSelectionLists = std::to_array<std::pair<const char*, std::vector<std::string> Options::*>>(
    {{"op", &Options::ops},
     {"id", &Options::ids},
     {"include", &Options::includes},
     {"exclude", &Options::excludes},
     {"module", &Options::modules},
     {"step", &Options::steps},
     {"rank", &Options::ranks},
     {"operation_ids", &Options::operation_ids},
     {"operation_name", &Options::operation_names}});

}  // namespace opcheck
