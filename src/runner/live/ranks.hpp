#pragma once

// The folder of `opcheck run` has a journal for each rank. It is JSON lines: a header, then the results of
// the calls in any order, notes, and an end mark. Reports are made from the journals, so a killed job has one
// too.

#include <chrono>
#include <filesystem>

#include "base/files.hpp"
#include "base/json.hpp"
#include "runner/check/packed_report.hpp"

namespace opcheck {

struct RankPlace {
  int rank = 0;
  int world_size = 1;
};

class RankJournal {
 public:
  /// Replaces this rank's journal of an earlier run. An Error if that run is still going on.
  RankJournal(const std::filesystem::path& folder, RankPlace place, const RunInfo& run);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// These are for one thread at a time. Calls are numbered in the order in which they ran.
  void record(std::int64_t call, const Result& result) const;
  void note(const std::string& text) const;

  /// Writes the end mark. Returns the report of the whole job, unless another rank will, when it ends.
  std::optional<PackedReport> end(std::int64_t not_selected);

 private:
  enum class Peer { absent, running, ended };

  [[nodiscard]] Peer state_of(int rank) const;
  [[nodiscard]] double seconds() const;

  std::filesystem::path folder_;
  std::filesystem::path path_;
  RankPlace place_;
  std::optional<AppendedFile> file_;
  std::filesystem::file_time_type created_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Stands for calls whose results are lost.
Result lost_calls(std::string id, std::string message, int rank);

/// These go by the names of files.
bool is_rank_journal(const std::filesystem::path& path);
bool is_run_folder(const std::filesystem::path& path);

/// The report of one rank.
PackedReport read_rank(const std::filesystem::path& journal);

/// The report of a job, from journals or folders of them. A rank that has none is an `error` in it.
PackedReport merge_ranks(const std::vector<std::filesystem::path>& places);

}  // namespace opcheck
