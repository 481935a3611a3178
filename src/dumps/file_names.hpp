#pragma once

// --file: which file, or which tensor in a file, is which argument of a plain case.

#include <atomic>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace opcheck {

/// As an argument: the file or tensor is no part of the case.
constexpr const char* kIgnored = "ignore";

/// Copies share their record of which statements were used.
class FileNames {
 public:
  FileNames() = default;

  /// Each is "ARGUMENT=NAME", or a list of those between commas.
  explicit FileNames(const std::vector<std::string>& options);

  /// The argument that a tensor or number of this name in a file stands for, if the user has said.
  [[nodiscard]] std::optional<std::string> argument_of(const std::string& name) const;

  /// The same for a file of the case in `folder`.
  [[nodiscard]] std::optional<std::string> argument_of(const std::filesystem::path& folder,
                                                       const std::filesystem::path& file) const;

  /// The files that are named by a path into the folders of `folder`.
  [[nodiscard]] std::vector<std::filesystem::path> files_below(const std::filesystem::path& folder) const;

  /// For a call that cannot be read: any statement may have been meant for it.
  void count_all_as_used() const;

  /// An Error if a statement applied to nothing so far. `inputs` names what was read.
  void require_all_used(const std::string& inputs) const;

 private:
  struct Statement {
    std::string argument;
    std::string name;
    std::shared_ptr<std::atomic<bool>> used = std::make_shared<std::atomic<bool>>(false);
  };

  std::vector<Statement> statements_;
};

}  // namespace opcheck
