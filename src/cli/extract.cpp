#include "cli/commands.hpp"

namespace opcheck::cli {

int run_extract(const Invocation& invocation) { return run_check(invocation); }

}  // namespace opcheck::cli
