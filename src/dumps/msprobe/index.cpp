// msProbe's dump.json, read entry by entry.

#include <algorithm>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/json_cursor.hpp"
#include "base/listing.hpp"
#include "dumps/msprobe/context.hpp"
#include "dumps/msprobe/entries.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

/// The hashes of file names.
using Listed = std::vector<std::size_t>;

/// From the entry's text, since it may never be parsed.
void list_files(const JsonCursor& index, std::string_view entry, Listed& listed) {
  constexpr std::string_view kStart = "\"data";
  for (std::size_t at = entry.find(kStart); at != std::string_view::npos; at = entry.find(kStart, at + 1)) {
    std::string_view rest = entry.substr(at);
    if (!rest.starts_with("\"data_name\"") && !rest.starts_with("\"datapath\"")) continue;
    rest.remove_prefix(rest.find('"', 1) + 1);
    if (!JsonCursor(rest).at(':')) continue;
    JsonCursor value(rest.substr(rest.find(':') + 1));
    if (!value.at('"')) continue;
    const std::string_view quoted = value.skip();
    listed.push_back(quoted.find('\\') == std::string_view::npos
                         ? std::hash<std::string_view>()(quoted.substr(1, quoted.size() - 2))
                         : std::hash<std::string>()(index.parse(quoted).get<std::string>()));
  }
}

/// msProbe rewrites its index only now and then, so a killed job leaves files that it does not list.
void note_unlisted_files(const fs::path& index, Listed listed, Dump& dump) {
  std::ranges::sort(listed);
  const fs::path folder = index.parent_path() / "dump_tensor_data";
  Index count = 0;
  std::string first;
  for_each_entry(folder, [&](const fs::path& entry) {
    const std::string name = entry.filename().string();
    if (name.starts_with('.') || std::ranges::binary_search(listed, std::hash<std::string>()(name))) return;
    if (count++ == 0 || name < first) first = name;
  });
  if (count == 0) return;
  dump.notes.push_back(
      fmt::format("{}: dump.json does not list {} of its files, such as {}, so those were not checked. A job "
                  "that is killed leaves such files; capture it again to check them",
                  folder.string(), count, first));
}

Call gap_after(const fs::path& index, const std::string& prefix, Index entries, const std::string& last) {
  Call gap = gap_in_dump(
      prefix + index.filename().string(),
      fmt::format("{}: the file is cut short, as when a job is killed. It has {} whole entries, up "
                  "to {}; later calls were not checked. Copy or capture it again",
                  index.string(), entries, last));
  gap.origin = msprobe::place_of(fs::absolute(index).parent_path());
  return gap;
}

}  // namespace

void read_msprobe_index(const fs::path& index, const std::string& prefix, const DumpHints& hints,
                        Dump& dump) {
  const auto reader = msprobe::make_entry_reader(index, hints, dump);
  std::string last_whole;
  Index entries = 0;
  Listed files;
  try {
    const std::string text = read_text(index);
    JsonCursor cursor(text);
    const auto take_entry = [&](const std::string& key) {
      const std::string_view entry = cursor.skip();
      reader->add(prefix, key, reader->needs(key, entry) ? cursor.parse(entry) : Json::object());
      list_files(cursor, entry, files);
      if (entry.starts_with('{')) ++entries;
      last_whole = key;
    };
    bool has_data = false;
    const auto take_section = [&](const std::string& section) {
      if (section == "data" && cursor.at('{')) {
        has_data = true;
        cursor.members(take_entry);
      } else if (cursor.parse(cursor.skip()) == "statistics" && section == "task") {
        dump.statistics_only = true;
      }
    };
    if (cursor.at('{')) {
      cursor.members(take_section);
    } else {
      (void)cursor.parse(cursor.skip());
    }
    cursor.require_end();
    if (!has_data) reject("it has no \"data\" object");
  } catch (const Error& error) {
    if (entries == 0 || dynamic_cast<const JsonCutShort*>(&error) == nullptr) {
      reject("{}: {}. Expected {}the dump.json that msProbe writes: copy or capture it again", index.string(),
             error.what(), index.filename() == "dump.json" ? "" : "a suite, or ");
    }
    dump.calls.push_back(gap_after(index, prefix, entries, last_whole));
    dump.notes.push_back(fmt::format("{} is cut short, so this run is incomplete", index.string()));
  }
  note_unlisted_files(index, std::move(files), dump);
}

}  // namespace opcheck
