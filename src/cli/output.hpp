#pragma once

#include <functional>
#include <string>

#include "base/json.hpp"
#include "cli/commands.hpp"

namespace opcheck {
struct Document;
}  // namespace opcheck

namespace opcheck::cli {

/// Sets the message with which Ctrl-C explains how to resume the check.
void advise_resuming(const Options& options);

/// Fills in {shard} and {shards} in the names of the reports and the journal.
void name_outputs_for_shard(Invocation& invocation);

/// The options with a `progress` that draws a bar on a terminal. The bar is erased when they are destroyed.
Options with_progress_bar(Options options, const char* unit = "calls");

/// A document that is the same in every style, and has no format but text and JSON.
Document fixed_document(const std::string& text, const OrderedJson& members);

/// An Error if `target` cannot be written, or is plainly an input.
void require_safe_target(const std::filesystem::path& target);

/// An Error if a report or the journal cannot be written. It also declares them to base/input_guard.hpp.
void require_safe_targets(const Invocation& invocation);

/// Refuses outputs that cannot be written, then has the command do its work in `make_document`, and writes
/// the result in every format that was asked for. Returns the exit status. If one output fails, the others
/// are still written before its Error is thrown.
int publish(const Invocation& invocation, const std::function<Document()>& make_document);

}  // namespace opcheck::cli
