#pragma once

// Tells data in a format that opcheck does not read from the notes, logs and scripts beside a plain case.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "dumps/call.hpp"

namespace opcheck {

/// The N of "input_N" or "inputN", for the `word` "input"; 0 for the word alone.
std::optional<int> position_in_name(const std::string& word, const std::string& name);

/// A folder's entries, without the hidden ones.
struct PlainFolder {
  std::filesystem::path path;
  std::vector<std::filesystem::path> tensor_files;
  std::vector<std::filesystem::path> others;
};

/// What a case got from its tensor files.
struct TensorsRead {
  std::function<bool(const std::string& name)> has;  ///< By a name such as "input_1" or "bias"
  bool has_output = false;
};

/// What to do with a file whose format opcheck does not read.
std::string remedy_for_format(const std::filesystem::path& file);

/// The message for the first of `folder.others` that looks like a part of the case, or like a case of its own
/// in a folder without tensor files. `op` may be null.
std::optional<std::string> find_unread_file(const PlainFolder& folder, const Operator* op,
                                            const TensorsRead& read = {});

}  // namespace opcheck
