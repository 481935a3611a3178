#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/commands.hpp"

namespace opcheck {
struct Answer;
struct Ledger;
}  // namespace opcheck

namespace opcheck::cli {

/// Prints text for people, unless a machine-readable report goes to standard output.
void show(const Invocation& invocation, const std::string& text);

/// One report. It is not wanted if `file` is empty.
struct Document {
  std::filesystem::path file;
  std::function<std::string()> content;
};

/// Writes the documents, and shows `text`. One that fails costs none of the others: its Error comes last.
void deliver(const Invocation& invocation, std::vector<Document> documents, const std::string& text);

/// Has Ctrl-C say how a check can go on.
void advise_resuming(const Options& options);

bool wants_colour(const Invocation& invocation);

/// Fills in {shard} and {shards} in the names of the reports and the journal.
void name_outputs_for_shard(Invocation& invocation);

/// For Options::progress. On a terminal it draws a bar, which goes with the function's last copy.
std::function<void(std::int64_t done, std::int64_t total)> progress_bar(const char* unit = "calls");

/// An Error if `target` cannot be written, or is plainly an input.
void require_safe_target(const std::filesystem::path& target);

/// The same for every report and the journal. It also declares them to base/input_guard.hpp.
void require_safe_targets(const Invocation& invocation);

/// Writes a report in every format that was asked for, and returns its exit status. A shard's JSON also
/// holds the `ledger` that making the report fills.
int publish(const Invocation& invocation, const std::function<Report()>& make_report,
            const Ledger* ledger = nullptr);

/// The same for any other command. `command` is its name, which the JSON document records.
int publish(const Invocation& invocation, const char* command, const std::function<Answer()>& make_answer);

}  // namespace opcheck::cli
