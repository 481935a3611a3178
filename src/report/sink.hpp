#pragma once

#include <functional>
#include <string_view>

namespace opcheck {

/// Takes a file's content piece by piece, so that a long report is never held in memory as a whole.
using Sink = std::function<void(std::string_view)>;

}  // namespace opcheck
