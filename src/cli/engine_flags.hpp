#pragma once

// Parts of the backend and judging options, for a command that takes fewer choices than a check.

#include "cli/commands.hpp"

namespace opcheck::cli {

/// The backends that can run a call again, after the names in `first`.
OptionChoices backend_choices(std::vector<std::string> first = {});

void add_worker_options(const Flags& flags, Options& options);
void add_reference_options(const Flags& flags, Options& options);

}  // namespace opcheck::cli
