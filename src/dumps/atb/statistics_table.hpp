#pragma once

// msProbe's statistic.csv, which is all that its ATB task "statistics" writes of a round.

#include "dumps/dump.hpp"

namespace opcheck {

/// False also for the table beside saved tensors, which holds no figures.
bool is_atb_statistics(const std::filesystem::path& file);

/// The calls have the ids that their folders would have, after `prefix`. None can be checked.
void read_atb_statistics(const std::filesystem::path& file, const std::string& prefix, const DumpHints& hints,
                         DumpSink& dump);

}  // namespace opcheck
