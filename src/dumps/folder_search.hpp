#pragma once

#include <set>
#include <span>

#include "dumps/dump.hpp"
#include "dumps/unread_files.hpp"

namespace opcheck {

class FolderSearch;

/// How one kind of dump is found and read. Null or empty members do not apply to that kind.
struct DumpReader {
  using Path = std::filesystem::path;

  bool (*recognises)(const Path& file) = nullptr;  ///< A file that the user names
  void (*read_file)(const Path& file, const std::string& prefix, const DumpHints&, DumpSink&) = nullptr;

  std::string_view index_name = {};   ///< The search of a folder also gives read_file the files of this name
  bool may_hold_other_dumps = false;  ///< Whether the search goes on below such a file's folder

  bool (*owns_folder)(const Path& folder) = nullptr;  ///< The search lists it, and does not look inside

  /// Reads what else a search has found of this kind, after all the indexes.
  void (*read_found)(const FolderSearch&, const DumpHints&, DumpSink&) = nullptr;
};

bool is_json_file(const std::filesystem::path& path);
bool is_native_index(const std::filesystem::path& path);

/// Finds the parts of dumps below a folder, in natural order. A place is a folder below the root, with a
/// final slash, and is empty for the root.
class FolderSearch {
 public:
  using Path = std::filesystem::path;

  struct IndexFile {
    const DumpReader* reader;
    Path file;
    std::string place;
  };

  struct Suites {
    std::string place;
    std::vector<Path> files;
  };

  struct Plain {
    std::string place;
    PlainFolder folder;
  };

  FolderSearch(Path folder, std::span<const DumpReader> readers);

  Path root;
  std::vector<IndexFile> indexes;
  std::vector<Suites> suites;
  std::vector<Path> owned_folders;  ///< The outermost ATB operations
  std::vector<Plain> folders;       ///< All that no index owns, with or without tensor files
  std::vector<std::string> notes;
  std::vector<Call> gaps;  ///< For what may be a part of the dump, and cannot be read

 private:
  void add_gap(const Path& entry, const std::string& place, const std::error_code& error);
  void find_suites(const std::vector<Path>& entries, const std::string& place);

  /// `in_dump`: an opcheck.jsonl further up owns the tensor files.
  void visit(const Path& folder, const std::string& place, int depth, bool in_dump);

  std::span<const DumpReader> readers_;
  std::set<Path> seen_;
};

}  // namespace opcheck
