#pragma once

// Which tensor files are plain cases.

#include "dumps/folder_search.hpp"

namespace opcheck {

/// The one input of a call that is replayed.
void read_one_tensor(const std::filesystem::path& file, const std::string& prefix, const DumpHints& hints,
                     DumpSink& dump);

/// The folders that no other dump owns: plain cases, or the modules that msit has saved.
void read_plain_folders(const FolderSearch& search, const DumpHints& hints, DumpSink& dump);

}  // namespace opcheck
