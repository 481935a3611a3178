#include "base/listing.hpp"

#include <string>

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

}  // namespace opcheck
