#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dumps/call.hpp"
#include "opcheck/opcheck.hpp"
#include "runner/check/packed_report.hpp"

namespace opcheck {

/// The options under which errors are measured and judged. Two runs are comparable only if these agree.
struct Settings {
  std::string standard = "budget";
  std::string reference = "auto";
  std::string thresholds = "default";  ///< Otherwise a digest of their values, however they were given
  std::string dtype = "recorded";
  std::int64_t seed = 0;
};

Settings settings_of(const Options& options);

/// A report holds them all but the thresholds.
Settings settings_in(const RunInfo& report, std::string thresholds);

/// Such as "--seed 0, not 1". Empty if they agree.
std::string difference(const Settings& theirs, const Settings& ours);

/// What a baseline needs to know of a run, beside its report.
struct RunRecord {
  Settings settings;
  Options selection;                ///< Only the members that select calls count
  std::vector<std::string> inputs;  ///< For each result, a digest of its call. Empty if no error was measured
  /// The ids of the dump's other calls. Of a run's shards, only the first lists them.
  std::vector<std::string> left_out;
};

struct RecordedReport {
  PackedReport report;
  std::optional<RunRecord> run_record;
};

/// The same call, but each input is read or generated once, however often it is loaded. For one thread.
Call keeping_inputs(Call call);

/// Of the operator, attributes and every input element. Empty if an input cannot be read.
std::string digest_of_inputs(const Call& call);

/// What the dump's index says of a tensor, as text.
std::string recorded_statistics(const TensorSource& source);

/// This machine's, such as "AMD EPYC 9654 96-Core Processor".
std::string processor_name();

}  // namespace opcheck
