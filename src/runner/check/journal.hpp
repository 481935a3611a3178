#pragma once

#include <memory>
#include <vector>

#include "backends/backend.hpp"
#include "base/files.hpp"
#include "dumps/streamed_dump.hpp"
#include "opcheck/opcheck.hpp"
#include "runner/check/packed_report.hpp"
#include "runner/check/replay_state.hpp"

namespace opcheck {

/// The results of a run so far, for --resume. The file is JSON lines: one that describes the run, then one
/// for each finished call, in any order. A line that a kill has torn is dropped, and its call is done again.
class Journal {
 public:
  static constexpr int kVersion = 1;

  /// Starts the file or goes on with it. An Error, with the file untouched, if it is of another run.
  Journal(const Options& options, const CallSequence& calls, const std::vector<const Backend*>& backends);

  /// The results of a call from an earlier run. Empty if there are none, or they may no longer hold.
  [[nodiscard]] std::vector<Result> earlier(std::size_t position, const Call& call) const;

  /// Whether those results lack something that a report needs, so that the call must be looked at again.
  [[nodiscard]] bool is_incomplete(std::size_t call) const { return calls_[call].is_incomplete; }

  /// For one thread at a time. Errors are not kept, since their cause may be gone by the next run.
  void record(std::size_t call, const std::vector<Result>& results);

 private:
  struct CallState {
    std::uint64_t stamp;           ///< Of its files
    std::size_t first_result = 0;  ///< In `earlier_`
    std::size_t results = 0;
    bool has_replay = false;
    bool is_incomplete = false;
  };

  /// Takes the results that still hold, and returns their lines.
  memory::LongText adopt_all(const memory::List<std::string_view>& lines, const std::filesystem::path& file);

  /// The entry's call, if its results were taken.
  std::optional<std::size_t> adopt(const OrderedJson& entry);

  memory::List<CallState> calls_;
  PackedResults earlier_;
  ReplayState replay_state_;
  std::vector<OrderedJson> unwritten_files_;
  std::unique_ptr<AppendedFile> file_;
};

/// A result as a journal holds it.
OrderedJson journal_json(const Result& result);

/// Of all that a run's results depend on, but for the machine and where it has the files.
std::string digest_of_run(const Options& options, const CallSequence& calls,
                          const std::vector<const Backend*>& backends);

}  // namespace opcheck
