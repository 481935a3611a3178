#pragma once

#include <set>
#include <vector>

#include "dumps/dump.hpp"
#include "opcheck/opcheck.hpp"
#include "runner/filters.hpp"

namespace opcheck {

/// What the options say of the dump: --op, --attr, --file-dtype and --seed.
DumpHints hints_from(const Options& options);

/// Applies the options that select calls to each call of a dump in turn.
class Selection {
 public:
  Selection(const Options& options, const DumpHints& hints);

  bool admits(const Call& call);

  /// After the last call. An Error that says what the dump does hold, if an id is unknown or nothing is
  /// selected. Other names that match nothing are added to the dump's notes.
  void finish(DumpSummary& dump) const;

 private:
  [[noreturn]] void reject_id(const std::string& pattern) const;
  [[noreturn]] void reject_empty_selection() const;

  const Options& options_;
  std::vector<Filter> filters_;
  std::set<std::string> operators_;  ///< The known ones among all calls
  memory::LongText ids_;             ///< Of all calls, under --id, each followed by a zero
  std::size_t calls_ = 0;
  bool has_selected_ = false;
};

/// The calls that a Selection admits, in order.
std::vector<const Call*> select_calls(Dump& dump, const DumpHints& hints, const Options& options);

/// A shell command that repeats one result.
std::string rerun_command(const Options& options, const Result& result);

}  // namespace opcheck
