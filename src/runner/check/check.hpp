#pragma once

#include <functional>

#include "opcheck/opcheck.hpp"
#include "runner/check/packed_report.hpp"
#include "runner/check_call.hpp"

namespace opcheck {

struct RunRecord;

/// The note of a run in which nothing was replayed, although --repeat asks for that.
inline constexpr std::string_view kIdleRepeatNote =
    "--repeat did nothing, since recorded outputs cannot be run again. Add a --backend";

using ResultVisitor = std::function<void(const Call&, const Result&, const Procedure&)>;

/// Like check(), but then passes each result and its call to `visit`, in order, while the dump is still open.
/// It also fills `run_record`, if there is one.
PackedReport check_and_visit(const Options& options, const ResultVisitor& visit,
                             RunRecord* run_record = nullptr);

}  // namespace opcheck
