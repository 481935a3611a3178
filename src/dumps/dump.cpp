#include "dumps/dump.hpp"

#include <unistd.h>

#include <algorithm>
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
#include "dumps/trace.hpp"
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

/// Finds the indexes, the suites, the outermost ATB operations and the plain cases below a folder, in natural
/// order.
class Survey {
 public:
  struct Found {
    std::string place;  ///< Below the root, with a final slash; empty for the root
    std::vector<fs::path> files;
  };

  struct Plain {
    std::string place;
    PlainFolder folder;
  };

  explicit Survey(const fs::path& root) { visit(root, "", 0, false); }

  std::vector<Found> indexes;
  std::vector<Found> suites;
  std::vector<fs::path> atb_operations;
  std::vector<Plain> folders;  ///< All that no index owns, with or without tensor files
  std::vector<std::string> notes;
  std::vector<Call> gaps;  ///< For what may be a part of the dump, and cannot be read

 private:
  void add_gap(const fs::path& entry, const std::string& place, const std::error_code& error) {
    gaps.push_back(gap_in_dump(
        place + entry.filename().string(),
        fmt::format("{}: it cannot be read ({}), so any calls in it were not checked. Mend its link or "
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
    std::vector<fs::path> own_indexes;
    error = for_each_entry(folder, [&](const fs::path& entry) {
      if (entry.filename() == "dump.json" || entry.filename() == native::kIndexName ||
          is_atb_statistics(entry))
        own_indexes.push_back(entry);
      if (!entry.filename().string().starts_with('.')) entries.push_back(entry);
    });
    std::ranges::sort(own_indexes);
    if (!own_indexes.empty()) indexes.push_back({place, own_indexes});
    if (!std::ranges::all_of(own_indexes, is_native_index)) return;
    in_dump = in_dump || !own_indexes.empty();
    if (in_dump) std::erase_if(entries, is_tensor_file);
    if (error && depth > 0)
      return add_gap(folder, place.substr(0, place.rfind('/', place.size() - 2) + 1), error);
    if (error) reject("{}: cannot list it: {}. Check its permissions", folder.string(), error.message());
    std::sort(entries.begin(), entries.end(),
              [](const fs::path& a, const fs::path& b) { return natural_less(a.native(), b.native()); });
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

void read_index(const fs::path& index, const std::string& prefix, const DumpHints& hints, Dump& dump) {
  if (index.extension() == ".csv") return read_atb_statistics(index, prefix, dump);
  (is_native_index(index) ? read_native_index : read_msprobe_index)(index, prefix, hints, dump);
}

/// For a reader whose calls hold all that it knows.
Trace trace_from(const Call& call) {
  Trace trace{.name = call.op_name, .scalars = call.attributes};
  for (const auto& [name, source] : call.inputs) trace.inputs.push_back({name, source});
  for (const TensorSource& source : call.outputs)
    trace.outputs.push_back({fmt::format("output.{}", trace.outputs.size()), source});
  return trace;
}

void place_by_folders(Call& gap) {
  for (const std::string& folder : split(gap.id, '/')) {
    if (!gap.origin.step) gap.origin.step = number_after("step", folder);
    if (!gap.origin.rank) gap.origin.rank = number_after("rank", folder);
  }
}

bool has_tensor_files(const Survey::Plain& found) { return !found.folder.tensor_files.empty(); }

/// Whether --op and the files' names show a case, although it lies beside a dump of another kind.
bool is_evident_case(const PlainFolder& folder, const DumpHints& hints) {
  return hints.operators.size() == 1 && !is_msit_module(folder.tensor_files) &&
         std::ranges::any_of(folder.tensor_files, [](const fs::path& file) {
           return position_in_name("input", lowercase(file.stem().string())).has_value();
         });
}

void read_plain_folders(const fs::path& root, const Survey& survey, const DumpHints& hints, Dump& dump) {
  const bool beside_dump = !survey.indexes.empty() || !survey.atb_operations.empty();
  const bool expects_cases =
      !beside_dump && (survey.suites.empty() || std::ranges::any_of(survey.folders, has_tensor_files));
  const Operator* op = hints.operators.size() == 1 ? hints.operators[0]->op : nullptr;
  std::vector<ModuleFolder> modules;
  std::vector<std::string> strays;
  for (const auto& [place, folder] : survey.folders) {
    const std::string id =
        place.empty() ? fs::canonical(root).filename().string() : place.substr(0, place.size() - 1);
    if (folder.tensor_files.empty()) {
      const auto unread = expects_cases ? find_unread_file(folder, op) : std::nullopt;
      if (unread)
        dump.calls.push_back(op != nullptr ? read_plain_case(folder, id, hints) : gap_in_dump(id, *unread));
    } else if (beside_dump && !is_evident_case(folder, hints)) {
      strays.push_back(folder.path.string());
    } else if (hints.operators.empty() && is_msit_module(folder.tensor_files)) {
      modules.push_back({id, folder.tensor_files});
    } else {
      dump.calls.push_back(read_plain_case(folder, id, hints));
    }
  }
  read_msit_modules(modules, dump);
  if (survey.atb_operations.empty()) {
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

/// A call that is replayed from one named file may have its real output beside that.
void note_output_beside(const fs::path& file, Dump& dump) {
  std::set<fs::path> outputs;
  for_each_entry(file.has_parent_path() ? file.parent_path() : ".", [&](const fs::path& entry) {
    if (is_tensor_file(entry) && position_in_name("output", lowercase(entry.stem().string())))
      outputs.insert(entry);
  });
  if (outputs.empty()) return;
  dump.notes.push_back(
      fmt::format("{} was not read. To check it, name its folder with --input", outputs.begin()->string()));
}

Dump read_any(const fs::path& path, const DumpHints& hints) {
  std::error_code error;
  if (!fs::exists(path, error))
    reject("{}: {}. {}", path.string(), error ? error.message() : "no such file or folder", kExpected);
  Dump dump;
  if (!fs::is_directory(path, error)) {
    if (is_tensor_file(path)) {
      dump.calls.push_back(read_plain_case({{}, {path}, {}}, path.filename().string(), hints));
      if (!dump.calls[0].obstacle && dump.calls[0].outputs.empty()) note_output_beside(path, dump);
    } else if (suite::is_suite(path)) {
      suite::read_suites({path}, "", hints, dump);
    } else if (is_json(path) || is_native_index(path) || is_atb_statistics(path)) {
      read_index(path, "", hints, dump);
    } else {
      reject("{}: this is not a dump. {}", path.string(), kExpected);
    }
    return dump;
  }

  const Survey survey(path);
  dump.calls = survey.gaps;
  dump.notes = survey.notes;
  for (const Survey::Found& index : survey.indexes) {
    for (const fs::path& file : index.files) read_index(file, index.place, hints, dump);
  }
  for (const Survey::Found& found : survey.suites) suite::read_suites(found.files, found.place, hints, dump);
  if (!survey.atb_operations.empty()) read_atb_operations(path, survey.atb_operations, hints, dump);
  read_plain_folders(path, survey, hints, dump);
  if (survey.indexes.empty() && survey.suites.empty() && survey.atb_operations.empty() &&
      std::ranges::all_of(dump.calls, &Call::is_gap)) {
    if (!dump.calls.empty()) throw Error(dump.calls[0].obstacle->message);
    reject("{}: there is nothing to check in it. {}", path.string(), kExpected);
  }
  return dump;
}

}  // namespace

Dump read_dump(const fs::path& path, const DumpHints& hints) {
  check_attribute_names(hints);
  Dump dump = read_any(path, hints);
  if (!hints.one_of_two) hints.file_dtypes.require_all_used(path.string());
  for (Call& call : dump.calls) {
    if (call.is_gap) place_by_folders(call);
    if (hints.traces && !call.trace && !call.is_gap) call.trace = std::make_shared<Trace>(trace_from(call));
  }
  return dump;
}

}  // namespace opcheck
