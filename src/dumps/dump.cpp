#include "dumps/dump.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <set>

#include "base/errors.hpp"
#include "base/listing.hpp"
#include "base/text.hpp"
#include "dumps/atb/reader.hpp"
#include "dumps/atb/statistics_table.hpp"
#include "dumps/attribute_names.hpp"
#include "dumps/msit_modules.hpp"
#include "dumps/native/format.hpp"
#include "dumps/plain.hpp"
#include "dumps/suite/suite.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExpected =
    "Expected an msProbe dump (a dump.json, or a folder with some below it), a folder of an ATB dump, a "
    "folder with an opcheck.jsonl, a suite of cases or a folder of them, or a folder with input_0.npy, "
    "input_1.npy and optionally output_0.npy, or a folder of such folders";

bool is_native_index(const fs::path& path) { return path.extension() == ".jsonl"; }

bool is_json(const fs::path& path) { return lowercase(path.extension().string()) == ".json"; }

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

void read_one_tensor(const fs::path& file, const std::string&, const DumpHints& hints, DumpSink& dump) {
  Call call = read_plain_case({{}, {file}, {}}, file.filename().string(), hints);
  if (!call.obstacle && call.outputs.empty()) note_output_beside(file, dump);
  dump.add(std::move(call));
}

void read_one_suite(const fs::path& file, const std::string& prefix, const DumpHints& hints, DumpSink& dump) {
  suite::read_suites({file}, prefix, hints, dump);
}

/// The reader of a kind of dump that one file describes.
struct FileReader {
  bool (*recognises)(const fs::path& file);  ///< A file that the user names
  void (*read)(const fs::path& file, const std::string& prefix, const DumpHints& hints, DumpSink& dump);

  /// The name by which the search of a folder finds such an index, if it looks for one.
  std::string_view index_name = {};
  bool may_hold_other_dumps = false;  ///< Whether the search goes on below the index's folder
};

/// The first that recognises a file reads it.
constexpr std::array kFileReaders = {
    FileReader{is_tensor_file, read_one_tensor},
    FileReader{suite::is_suite, read_one_suite},
    FileReader{is_native_index, read_native_index, native::kIndexName, true},
    FileReader{is_atb_statistics, read_atb_statistics, "statistic.csv"},
    FileReader{is_json, read_msprobe_index, "dump.json"},
};

struct IndexFile {
  const FileReader* reader;
  fs::path file;
  std::string place;  ///< Below the root, with a final slash; empty for the root
};

/// Finds the indexes, the suites, the outermost ATB operations and the plain cases below a folder, in natural
/// order.
class FolderSearch {
 public:
  struct Suites {
    std::string place;
    std::vector<fs::path> files;
  };

  struct Plain {
    std::string place;
    PlainFolder folder;
  };

  explicit FolderSearch(const fs::path& root) { visit(root, "", 0, false); }

  std::vector<IndexFile> indexes;
  std::vector<Suites> suites;
  std::vector<fs::path> atb_operations;
  std::vector<Plain> folders;  ///< All that no index owns, with or without tensor files
  std::vector<std::string> notes;
  std::vector<Call> gaps;  ///< For what may be a part of the dump, and cannot be read

 private:
  void add_gap(const fs::path& entry, const std::string& place, const std::error_code& error) {
    gaps.push_back(gap_in_dump(
        place + entry.filename().string(),
        fmt::format("{}: it cannot be read ({}), so any calls in it were not checked. Repair its link or "
                    "its permissions, or remove it",
                    entry.string(), error.message())));
  }

  void find_suites(const std::vector<fs::path>& entries, const std::string& place) {
    std::vector<fs::path> found;
    std::vector<std::string> others;
    for (const fs::path& entry : entries) {
      if (!is_json(entry)) continue;
      if (access(entry.c_str(), R_OK) != 0) {
        add_gap(entry, place, {errno, std::generic_category()});
        continue;
      }
      suite::is_suite(entry) ? found.push_back(entry) : others.push_back(entry.string());
    }
    if (found.empty()) return;
    suites.push_back({place, found});
    if (!others.empty())
      notes.push_back(fmt::format("not read, since they are no suites: {}", join(others, ", ")));
  }

  /// `in_dump`: an opcheck.jsonl further up owns the tensor files.
  void visit(const fs::path& folder, const std::string& place, int depth, bool in_dump) {
    constexpr int kDeepest = 16;
    std::error_code error;
    const fs::path real = fs::canonical(folder, error);
    if (!seen_.insert(real).second) return;
    if (is_atb_operation(real)) return atb_operations.push_back(folder);
    std::vector<fs::path> entries;
    error = for_each_entry(folder, [&](const fs::path& entry) {
      if (!entry.filename().string().starts_with('.')) entries.push_back(entry);
    });
    std::ranges::sort(
        entries, [](const fs::path& a, const fs::path& b) { return natural_less(a.native(), b.native()); });
    bool goes_on = true;
    for (const fs::path& entry : entries) {
      const auto* reader =
          std::ranges::find(kFileReaders, entry.filename().string(), &FileReader::index_name);
      if (reader == kFileReaders.end() || !reader->recognises(entry)) continue;
      indexes.push_back({reader, entry, place});
      in_dump = true;
      goes_on = goes_on && reader->may_hold_other_dumps;
    }
    if (!goes_on) return;
    if (in_dump) std::erase_if(entries, is_tensor_file);
    if (error && depth > 0)
      return add_gap(folder, place.substr(0, place.rfind('/', place.size() - 2) + 1), error);
    if (error) reject("{}: cannot list it: {}. Check its permissions", folder.string(), error.message());
    find_suites(entries, place);
    if (!in_dump) {
      PlainFolder plain{folder, {}, {}};
      for (const fs::path& entry : entries)
        (is_tensor_file(entry) ? plain.tensor_files : plain.others).push_back(entry);
      folders.push_back({place, std::move(plain)});
    }
    for (const fs::path& entry : entries) {
      if (!fs::is_directory(entry, error)) {
        const bool has_reader = is_json(entry) || is_tensor_file(entry) || is_native_index(entry);
        if (error && !has_reader) add_gap(entry, place, error);
        continue;
      }
      if (entry.filename() == "dump_tensor_data") {
        reject(
            "{}: there is msProbe tensor data, but no dump.json beside it. Copy the whole folder, or capture "
            "again",
            folder.string());
      }
      if (depth == kDeepest) {
        notes.push_back(
            fmt::format("{} was not searched: it is more than {} folders deep", entry.string(), kDeepest));
      } else {
        visit(entry, place + entry.filename().string() + "/", depth + 1, in_dump);
      }
    }
  }

  std::set<fs::path> seen_;
};

/// For a reader whose calls hold all that it knows.
void trace_bound_arguments(Call& call) {
  call.is_traced = !call.is_gap;
  call.dump_name = call.op_name;
  if (call.is_gap) return;
  call.scalars = call.attributes;
  for (const auto& [name, source] : call.inputs) call.traced_inputs.push_back({name, source});
  for (const TensorSource& source : call.outputs)
    call.traced_outputs.push_back({fmt::format("output.{}", call.traced_outputs.size()), source});
}

void place_by_folders(Call& gap) {
  for (const std::string& folder : split(gap.id, '/')) {
    if (!gap.origin.step) gap.origin.step = number_after("step", folder);
    if (!gap.origin.rank) gap.origin.rank = number_after("rank", folder);
  }
}

bool has_tensor_files(const FolderSearch::Plain& found) { return !found.folder.tensor_files.empty(); }

/// Whether --op and the files' names show a case, although it lies beside a dump of another kind.
bool is_evident_case(const PlainFolder& folder, const DumpHints& hints) {
  return hints.operators.size() == 1 && !is_msit_module(folder.tensor_files) &&
         std::ranges::any_of(folder.tensor_files, [](const fs::path& file) {
           return position_in_name("input", lowercase(file.stem().string())).has_value();
         });
}

void read_plain_folders(const fs::path& root, const FolderSearch& search, const DumpHints& hints,
                        DumpSink& dump) {
  const bool beside_dump = !search.indexes.empty() || !search.atb_operations.empty();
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
        place.empty() ? fs::canonical(root).filename().string() : place.substr(0, place.size() - 1);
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
  if (search.atb_operations.empty()) {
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

/// Returns whether it found a dump other than plain cases.
bool read_any(const fs::path& path, const DumpHints& hints, DumpSink& dump) {
  std::error_code error;
  if (!fs::exists(path, error))
    reject("{}: {}. {}", path.string(), error ? error.message() : "no such file or folder", kExpected);
  if (!fs::is_directory(path, error)) {
    const auto* reader =
        std::ranges::find_if(kFileReaders, [&](const FileReader& r) { return r.recognises(path); });
    if (reader == kFileReaders.end()) reject("{}: this is not a dump. {}", path.string(), kExpected);
    reader->read(path, "", hints, dump);
    return true;
  }

  const FolderSearch search(path);
  for (const Call& gap : search.gaps) dump.add(gap);
  dump.notes = search.notes;
  for (const auto& [reader, file, place] : search.indexes) reader->read(file, place, hints, dump);
  for (const FolderSearch::Suites& found : search.suites)
    suite::read_suites(found.files, found.place, hints, dump);
  if (!search.atb_operations.empty()) read_atb_operations(path, search.atb_operations, hints, dump);
  read_plain_folders(path, search, hints, dump);
  return !search.indexes.empty() || !search.suites.empty() || !search.atb_operations.empty();
}

}  // namespace

DumpSummary read_calls(const fs::path& path, const DumpHints& hints, const std::function<void(Call)>& add) {
  check_attribute_names(hints);
  bool has_calls = false;
  std::string first_gap;
  DumpSink read;
  read.add = [&](Call call) {
    ++read.call_count;
    if (call.is_gap) place_by_folders(call);
    if (call.is_gap && first_gap.empty()) first_gap = call.obstacle->message;
    has_calls = has_calls || !call.is_gap;
    if (hints.traces && !call.is_traced) trace_bound_arguments(call);
    add(std::move(call));
  };
  if (!read_any(path, hints, read) && !has_calls) {
    if (!first_gap.empty()) throw Error(first_gap);
    reject("{}: there is nothing to check in it. {}", path.string(), kExpected);
  }
  if (!hints.one_of_two) hints.file_dtypes.require_all_used(path.string());
  if (!hints.one_of_two) hints.file_names.require_all_used(path.string());
  return {read.call_count, std::move(read.notes), read.statistics_only};
}

Dump read_dump(const fs::path& path, const DumpHints& hints) {
  memory::List<Call> calls;
  DumpSummary summary = read_calls(path, hints, [&](Call call) { calls.push_back(std::move(call)); });
  return {std::move(summary), std::move(calls)};
}

}  // namespace opcheck
