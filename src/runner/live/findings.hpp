#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "opcheck/opcheck.hpp"
#include "runner/check/evidence_limit.hpp"
#include "runner/check_call.hpp"
#include "runner/live/ranks.hpp"

namespace opcheck {

struct LiveSettings {
  Options options;  ///< Its `input` only names the script, and its `ops` only say that there is such a filter
  std::filesystem::path folder;
  RankPlace place;
  std::int64_t max_disk = 0;  ///< For failing calls
  bool keeps_warnings = false;
  std::function<void(const std::string&)> tell;  ///< Shows a line to the user
  std::function<std::string(const Result&)> describe;
};

/// What becomes of a running model's results: they go to the journal, the first findings of each kind are
/// shown, and the first failing calls of each kind are kept. Any thread may use it.
class LiveFindings {
 public:
  LiveFindings(const LiveSettings& settings, const RunInfo& run);

  /// The call's tensors must be on the host, unless it has passed or was skipped.
  void add(std::int64_t number, const Call& call, Result result, const Procedure& procedure);
  void note(const std::string& text);

  /// After the last result. See RankJournal::end.
  std::optional<PackedReport> end(std::int64_t not_selected);

 private:
  /// Returns the command that checks the reproducer, or nothing if none was written.
  std::string keep(const Call& call, const Result& result, const Procedure& procedure);
  [[nodiscard]] std::string progress() const;

  const LiveSettings& settings_;
  std::string prefix_;  ///< Of the lines that are shown
  std::string started_;

  std::mutex mutex_;
  RankJournal journal_;
  Totals totals_;
  EvidenceLimit evidence_limit_;
  std::map<std::tuple<Verdict, std::string, bool, std::string>, std::int64_t> kinds_;
  int step_ = 0;
  std::chrono::steady_clock::time_point next_progress_;

  std::mutex keeping_;
  std::int64_t disk_used_ = 0;
};

}  // namespace opcheck
