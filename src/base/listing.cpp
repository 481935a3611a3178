#include "base/listing.hpp"

#include <string>

#include <algorithm>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace opcheck {
namespace {

bool is_macos_metadata(const std::filesystem::path& path) {
  const std::string name = path.filename().string();
  return name == "__MACOSX" || name.starts_with("._");
}

}  // namespace

std::error_code for_each_entry(const std::filesystem::path& folder, const EntryVisitor& visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (!is_macos_metadata(it->path())) visit(*it);
  }
  return error;
}

std::error_code for_each_entry_below(const std::filesystem::path& folder, const EntryVisitor& visit) {
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator it(folder, error), end; !error && it != end;
       it.increment(error)) {
    is_macos_metadata(it->path()) ? it.disable_recursion_pending() : visit(*it);
  }
  return error;
}

void sort_naturally(std::vector<std::filesystem::path>& paths) {
  std::ranges::sort(paths, natural_less, [](const auto& path) { return std::string_view(path.native()); });
}

void require_listed(const std::filesystem::path& folder, const std::error_code& error) {
  if (error) reject("{}: cannot list it: {}. Check its permissions", folder.string(), error.message());
}

}  // namespace opcheck
