// msProbe's dump.json, read entry by entry.

#include <unordered_set>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "dumps/msprobe/context.hpp"
#include "dumps/msprobe/entries.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

/// msProbe rewrites its index only now and then, so a killed job leaves files that it does not list.
void note_unlisted_files(const fs::path& index, const std::unordered_set<std::string>& listed, Dump& dump) {
  const fs::path folder = index.parent_path() / "dump_tensor_data";
  Index count = 0;
  std::string first;
  std::error_code error;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator();
       it.increment(error)) {
    const std::string name = it->path().filename().string();
    if (name.starts_with('.') || listed.contains(name)) continue;
    if (count++ == 0 || name < first) first = name;
  }
  if (count == 0) return;
  dump.notes.push_back(
      fmt::format("{}: dump.json does not list {} of its files, such as {}, so those were not checked. A job "
                  "that is killed "
                  "leaves such files; capture it again to check them",
                  folder.string(), count, first));
}

Call gap_after(const fs::path& index, const std::string& prefix, Index entries, const std::string& last) {
  Call gap;
  gap.id = prefix + index.filename().string();
  gap.op_name = "index";
  gap.is_gap = true;
  gap.origin = msprobe::place_of(fs::absolute(index).parent_path());
  gap.obstacle = {
      Verdict::error,
      fmt::format("{}: the file is cut short, as when a job is killed. It has {} whole entries, up "
                  "to {}; later calls were not checked. Copy or capture it again",
                  index.string(), entries, last)};
  return gap;
}

}  // namespace

void read_msprobe_index(const fs::path& index, const std::string& prefix, const DumpHints& hints,
                        Dump& dump) {
  const auto reader = msprobe::make_entry_reader(index, hints, dump);
  std::string section;
  std::string key;
  std::string last_whole;
  Index entries = 0;
  std::unordered_set<std::string> files;
  bool names_file = false;
  // Entries are taken as they end, which keeps their order and never holds more than one.
  const auto visit = [&](int depth, Json::parse_event_t event, Json& parsed) {
    using Event = Json::parse_event_t;
    if (names_file && event == Event::value && parsed.is_string()) files.insert(parsed.get<std::string>());
    names_file = event == Event::key && (parsed == "data_name" || parsed == "datapath");
    if (event == Event::key && depth <= 2) (depth == 1 ? section : key) = parsed.get<std::string>();
    if (event == Event::value && depth == 1 && section == "task" && parsed == "statistics")
      dump.statistics_only = true;
    const bool ends_value = event == Event::object_end || event == Event::array_end || event == Event::value;
    if (depth != 2 || section != "data" || !ends_value) return true;
    const std::size_t known = dump.calls.size();
    reader->add(prefix, key, parsed);
    // An entry that is skipped still has its direction.
    const std::string direction = msprobe::EntryName(key).direction;
    for (Call& call : std::span(dump.calls).subspan(known))
      call.backward = !direction.empty() && direction != "forward";
    if (parsed.is_object()) ++entries;
    last_whole = key;
    return false;
  };
  try {
    if (!member(parse_json(read_text(index), visit), "data").is_object()) reject("it has no \"data\" object");
  } catch (const Error& error) {
    if (entries == 0 || dynamic_cast<const JsonCutShort*>(&error) == nullptr) {
      reject("{}: {}. Expected the dump.json that msProbe writes: copy or capture it again", index.string(),
             error.what());
    }
    dump.calls.push_back(gap_after(index, prefix, entries, last_whole));
    dump.notes.push_back(fmt::format("{} is cut short, so this run is incomplete", index.string()));
  }
  note_unlisted_files(index, files, dump);
}

}  // namespace opcheck
