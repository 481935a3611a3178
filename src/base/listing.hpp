#pragma once

// Every reader lists folders through these. They leave out __MACOSX and ._*, where macOS keeps the attributes
// of the files that it archives or copies, under names that end like those of the files themselves.

#include <filesystem>
#include <functional>
#include <system_error>
#include <vector>

namespace opcheck {

using EntryVisitor = std::function<void(const std::filesystem::directory_entry&)>;

/// Visits what lies in `folder`, in no particular order. Returns the error that ended the listing, if any.
std::error_code for_each_entry(const std::filesystem::path& folder, const EntryVisitor& visit);

/// The same at any depth, without following links. After an error, the last entry visited is the cause.
std::error_code for_each_entry_below(const std::filesystem::path& folder, const EntryVisitor& visit);

/// Sorts paths so that step2 comes before step10.
void sort_naturally(std::vector<std::filesystem::path>& paths);

/// Throws the Error for a listing that ended in `error`, if it did.
void require_listed(const std::filesystem::path& folder, const std::error_code& error);

}  // namespace opcheck
