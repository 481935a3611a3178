#pragma once

// Keeps the outputs of a command from replacing any file that it reads. Files are told apart by their inodes,
// so links and other spellings of a path make no difference. Until an output is declared, nothing is refused.

#include <sys/stat.h>

#include <filesystem>
#include <string>

namespace opcheck {

/// Call this before any input is read. An Error if another option names the same file.
void declare_output(const std::string& option, const std::filesystem::path& path);

/// For a process that runs one command after another.
void forget_declared_outputs();

/// map_file() does this for every file that it reads.
void note_input(const struct stat& status);
void note_input(const std::filesystem::path& path);

/// An Error if `path` is a declared output that has turned out to be an input too.
void require_not_input(const std::filesystem::path& path);

/// The same for all declared outputs, so that a run can end before its work.
void require_no_output_is_input();

/// The Error of those two.
[[noreturn]] void refuse_to_replace_input(const std::filesystem::path& output);

/// While it lives, what this thread reads is not noted, as when it only finds out what kind of file that is.
class UnnotedReads {
 public:
  UnnotedReads();
  UnnotedReads(const UnnotedReads&) = delete;
  UnnotedReads& operator=(const UnnotedReads&) = delete;
  ~UnnotedReads();
};

}  // namespace opcheck
