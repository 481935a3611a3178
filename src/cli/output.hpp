#pragma once

#include <functional>
#include <string>

#include "cli/commands.hpp"

namespace opcheck {
struct Document;
}  // namespace opcheck

namespace opcheck::cli {

/// Sets the message with which Ctrl-C explains how to resume the check.
void advise_resuming(const Options& options);

/// Fills in {shard} and {shards} in the names of the reports and the journal.
void name_outputs_for_shard(Invocation& invocation);

/// For Options::progress. On a terminal it draws a bar, which is erased when the function is destroyed.
std::function<void(std::int64_t done, std::int64_t total)> progress_bar(const char* unit = "calls");

/// An Error if `target` cannot be written, or is plainly an input.
void require_safe_target(const std::filesystem::path& target);

/// Refuses outputs that cannot be written, then has the command do its work in `make_document`, and writes
/// the result in every format that was asked for. Returns the exit status. If one output fails, the others
/// are still written before its Error is thrown.
int publish(const Invocation& invocation, const std::function<Document()>& make_document);

}  // namespace opcheck::cli
