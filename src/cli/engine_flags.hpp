#pragma once

// Parts of the backend and judging options, for a command that takes fewer choices than a check.

#include "cli/commands.hpp"

namespace opcheck::cli {

void add_worker_options(const Flags& flags, Options& options);
void add_reference_options(const Flags& flags, Options& options);

}  // namespace opcheck::cli
