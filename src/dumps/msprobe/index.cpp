// msProbe's dump.json, read entry by entry.

#include <algorithm>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/listing.hpp"
#include "base/name_table.hpp"
#include "dumps/msprobe/context.hpp"
#include "dumps/msprobe/entries.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

/// The hashes of file names.
using Listed = memory::List<std::size_t>;

/// msProbe rewrites its index only now and then, so a killed job leaves files that it does not list.
void note_unlisted_files(const fs::path& index, Listed listed, DumpSink& dump) {
  std::ranges::sort(listed);
  const fs::path folder = index.parent_path() / "dump_tensor_data";
  Index count = 0;
  std::string first;
  // This only adds a note, which a folder that cannot be listed does without.
  std::ignore = for_each_entry(folder, [&](const fs::path& entry) {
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

Call gap_after(const fs::path& index, const std::string& prefix, Index entries, std::string_view last) {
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
                        DumpSink& dump) {
  memory::LongText text;
  memory::TextStore keys;
  memory::List<msprobe::Entry> entries;
  Index objects = 0;
  bool is_cut_short = false;
  Listed files;
  std::size_t files_of_whole_entries = 0;
  bool has_data = false;
  // File names come from the tokens, because an entry that is left out is never built.
  const auto observe = [&](const JsonToken& token) {
    if (token.kind == JsonToken::Kind::string && (token.key == "data_name" || token.key == "datapath"))
      files.push_back(std::hash<std::string_view>()(token.text));
    if (token.depth != 1) return;
    if (token.key == "task" && token.text == "statistics") dump.statistics_only = true;
    if (token.key == "data" && token.kind == JsonToken::Kind::object) has_data = true;
  };
  const auto take_entry = [&](const JsonPart& entry) {
    if (!has_data) return;
    entries.push_back({keys.keep(entry.key), entry.text});
    if (entry.text.starts_with('{')) ++objects;
    files_of_whole_entries = files.size();
  };
  try {
    text = read_long_text(index);
    parse_json_in_parts(text, "data", take_entry, observe);
    if (!has_data) reject("it has no \"data\" object");
  } catch (const Error& error) {
    const auto* syntax = dynamic_cast<const JsonSyntaxError*>(&error);
    is_cut_short = objects > 0 && syntax != nullptr && syntax->is_cut_short;
    if (!is_cut_short) msprobe::reject_index(index, error.what());
  }
  msprobe::read_entries(index, entries, prefix, hints, dump);
  if (is_cut_short) {
    dump.add(gap_after(index, prefix, objects, entries.back().key));
    dump.notes.push_back(fmt::format("{} is cut short, so this run is incomplete", index.string()));
  }
  files.resize(files_of_whole_entries);
  note_unlisted_files(index, std::move(files), dump);
}

}  // namespace opcheck
