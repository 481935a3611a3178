#include "dumps/plain_folders.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/listing.hpp"
#include "base/text.hpp"
#include "dumps/msit_modules.hpp"
#include "dumps/plain.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

/// A call that is replayed from one named file may have its real output beside that.
void note_output_beside(const fs::path& file, DumpSink& dump) {
  std::set<fs::path> outputs;
  // This only adds a note, which a folder that cannot be listed does without.
  std::ignore = for_each_entry(file.has_parent_path() ? file.parent_path() : ".", [&](const fs::path& entry) {
    if (is_tensor_file(entry) && position_in_name("output", lowercase(entry.stem().string())))
      outputs.insert(entry);
  });
  if (outputs.empty()) return;
  dump.notes.push_back(
      fmt::format("{} was not read. To check it, name its folder with --input", outputs.begin()->string()));
}

bool has_tensor_files(const FolderSearch::Plain& found) { return !found.folder.tensor_files.empty(); }

/// Whether --op and the files' names show a case, although it lies beside a dump of another kind.
bool is_evident_case(const PlainFolder& folder, const DumpHints& hints) {
  return hints.operators.size() == 1 && !is_msit_module(folder.tensor_files) &&
         std::ranges::any_of(folder.tensor_files, [](const fs::path& file) {
           return position_in_name("input", lowercase(file.stem().string())).has_value();
         });
}

}  // namespace

void read_one_tensor(const fs::path& file, const std::string&, const DumpHints& hints, DumpSink& dump) {
  Call call = read_plain_case({{}, {file}, {}}, file.filename().string(), hints);
  if (!call.obstacle && call.outputs.empty()) note_output_beside(file, dump);
  dump.add(std::move(call));
}

void read_plain_folders(const FolderSearch& search, const DumpHints& hints, DumpSink& dump) {
  const bool beside_dump = !search.indexes.empty() || !search.owned_folders.empty();
  const bool expects_cases =
      !beside_dump && (search.suites.empty() || std::ranges::any_of(search.folders, has_tensor_files));
  const Operator* op = hints.operators.size() == 1 ? hints.operators[0]->op : nullptr;
  std::vector<ModuleFolder> modules;
  std::vector<std::string> strays;
  std::set<fs::path> parts_of_cases;  // A folder comes before those in it
  for (const auto& [place, found] : search.folders) {
    if (parts_of_cases.contains(found.path)) continue;
    const PlainFolder folder = with_stated_files(found, hints);
    for (const fs::path& file : folder.tensor_files) parts_of_cases.insert(file.parent_path());
    const std::string id =
        place.empty() ? fs::canonical(search.root).filename().string() : place.substr(0, place.size() - 1);
    if (folder.tensor_files.empty()) {
      const auto unread = expects_cases ? find_unread_file(folder, op) : std::nullopt;
      if (unread) dump.add(op != nullptr ? read_plain_case(folder, id, hints) : gap_in_dump(id, *unread));
    } else if (beside_dump && !is_evident_case(folder, hints)) {
      strays.push_back(folder.path.string());
    } else if (hints.operators.empty() && is_msit_module(folder.tensor_files)) {
      modules.push_back({id, folder.tensor_files});
    } else {
      dump.add(read_plain_case(folder, id, hints));
    }
  }
  read_msit_modules(modules, dump);
  if (search.owned_folders.empty()) {
    for (const std::string& stray : strays)
      dump.notes.push_back(
          fmt::format("the tensor files in {} belong to no dump.json, and were not checked", stray));
  } else if (!strays.empty()) {
    // msit saves the PyTorch side of a comparison beside the ATB side, in a folder for each module.
    dump.notes.push_back(fmt::format(
        "the tensor files in {} folder(s), such as {}, belong to no ATB operation, and were not checked",
        strays.size(), strays[0]));
  }
}

}  // namespace opcheck
