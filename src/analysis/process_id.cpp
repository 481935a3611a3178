#include "analysis/process_id.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace opcheck {
namespace {

bool is_process_folder(const std::string& name) {
  return name == "rank" || number_after("rank", name) || number_after("proc", name);
}

}  // namespace

ProcessId process_of(const Call& call) {
  ProcessId process{"", "", call.origin.rank};
  std::vector<std::string> folders = split(call.id, '/');
  if (!folders.empty()) folders.pop_back();
  // ATB and msit name a process {device}_{pid}, and the folders in it by number.
  const auto round =
      std::ranges::find_if(folders, [](const auto& name) { return parse_integer(name).has_value(); });
  auto end = std::ranges::find_if(
      folders, [](const std::string& name) { return number_after("step", name) || is_process_folder(name); });
  if (end != folders.end()) {
    const auto own = std::find_if(end, folders.end(), is_process_folder);
    if (own != folders.end()) process.folder = *own;
  } else if (call.is_traced && call.token && round != folders.end() && round != folders.begin()) {
    end = round - 1;
    process.folder = *end;
  } else {
    end = folders.begin();
  }
  process.run = join({folders.begin(), end}, "/");
  return process;
}

}  // namespace opcheck
