#pragma once

#include <vector>

#include "dumps/dump.hpp"
#include "dumps/unread_files.hpp"

namespace opcheck {

/// The call that a folder's tensor files make. A folder with no path stands for one file that the user named.
Call read_plain_case(const PlainFolder& folder, std::string id, const DumpHints& hints);

/// With the files that --file or a stated shape make part of the case, and without those that are ignored.
PlainFolder with_stated_files(PlainFolder folder, const DumpHints& hints);

/// What a user means by a name. An Error unless that is exactly one operator.
const Spelling& only_spelling(const std::string& typed);

/// A plain case whose tensors are in memory. Each one's `file` is input_N, output_N or a parameter's name.
Call plain_case_in_memory(const Spelling& spelling, const std::vector<TensorSource>& tensors,
                          const Attributes& attributes);

}  // namespace opcheck
