#pragma once

#include <algorithm>
#include <filesystem>

namespace opcheck {

/// Whether `name` leads down from `folder` through no link. That takes one system call for each of its parts,
/// where resolving a path takes one for each part of the whole, so it goes first for a dump's many files.
inline bool leads_straight_down(std::filesystem::path folder, const std::filesystem::path& name) {
  if (name.empty() || name.is_absolute() || name.native().find('\0') != std::string::npos) return false;
  return std::all_of(name.begin(), name.end(), [&](const std::filesystem::path& part) {
    std::error_code error;
    const auto status = std::filesystem::symlink_status(folder /= part, error);
    return !error && part != ".." && part != "." && !is_symlink(status);
  });
}

}  // namespace opcheck
