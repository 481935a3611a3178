#pragma once

#include <vector>

#include "dumps/dump.hpp"
#include "opcheck/opcheck.hpp"

namespace opcheck {

/// What the options say of the dump: --op, --attr, --file-dtype and --seed.
DumpHints hints_from(const Options& options);

/// The calls that the options select, in order. An Error that says what the dump does hold, if there are
/// none. Names that match nothing are added to its notes.
std::vector<const Call*> select_calls(Dump& dump, const DumpHints& hints, const Options& options);

/// A shell command that repeats one result.
std::string rerun_command(const Options& options, const Result& result);

}  // namespace opcheck
