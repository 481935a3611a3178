#include "dumps/file_names.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

namespace opcheck {

FileNames::FileNames(const std::vector<std::string>& options) {
  for (const std::string& text : list_items(options)) {
    const std::size_t equals = text.find('=');
    if (equals == std::string::npos || equals == 0 || equals + 1 == text.size())
      reject("--file '{}' must read ARGUMENT=NAME, as in output=golden.npy", text);
    statements_.push_back(
        {lowercase(trimmed(text.substr(0, equals))), std::string(trimmed(text.substr(equals + 1)))});
  }
}

std::optional<std::string> FileNames::argument_of(const std::string& name) const {
  for (const Statement& statement : statements_) {
    if (statement.name != name) continue;
    *statement.used = true;
    return statement.argument;
  }
  return std::nullopt;
}

std::optional<std::string> FileNames::argument_of(const std::filesystem::path& folder,
                                                  const std::filesystem::path& file) const {
  for (const Statement& statement : statements_) {
    if ((folder / statement.name).lexically_normal() == file.lexically_normal())
      return argument_of(statement.name);
  }
  return std::nullopt;
}

std::vector<std::filesystem::path> FileNames::files_below(const std::filesystem::path& folder) const {
  std::vector<std::filesystem::path> files;
  for (const Statement& statement : statements_) {
    const std::filesystem::path name = std::filesystem::path(statement.name).lexically_normal();
    std::error_code error;
    if (name.is_relative() && name.has_parent_path() &&
        std::filesystem::is_regular_file(folder / name, error))
      files.push_back(folder / name);
  }
  return files;
}

void FileNames::count_all_as_used() const {
  // A path is looked for before any file is read.
  for (const Statement& statement : statements_) {
    if (statement.name.find('/') == std::string::npos) *statement.used = true;
  }
}

void FileNames::require_all_used(const std::string& inputs) const {
  for (const Statement& statement : statements_) {
    if (*statement.used) continue;
    reject(
        "{}: --file {}={} matches nothing there. After the argument, name a file by its path in the case's "
        "folder, or a tensor in a file",
        inputs, statement.argument, statement.name);
  }
}

}  // namespace opcheck
