#pragma once

#include <functional>

#include "opcheck/opcheck.hpp"
#include "runner/check_call.hpp"

namespace opcheck {

using ResultVisitor = std::function<void(const Call&, const Result&, const Procedure&)>;

/// check(), which then shows each result in order, with its call, while the dump is still open.
Report check_and_visit(const Options& options, const ResultVisitor& visit);

}  // namespace opcheck
