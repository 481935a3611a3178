#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "dumps/call.hpp"
#include "dumps/file_dtypes.hpp"
#include "dumps/spellings.hpp"

namespace opcheck {

/// What the user says of a dump, for the things that it does not record.
struct DumpHints {
  std::vector<const Spelling*> operators;
  Attributes attributes;
  bool traces = false;    ///< Give each call its Trace, and list ATB's graphs as calls too
  std::int64_t seed = 0;  ///< Any other gives a suite fresh values
  FileDtypes file_dtypes = {};
  bool one_of_two = false;  ///< A stated dtype may be meant for the other dump, so the caller checks its use
};

struct Dump {
  std::vector<Call> calls;  ///< In execution order
  std::vector<std::string> notes;
  bool statistics_only = false;
};

/// Reads the index of whichever kind of dump `path` is, and no tensor that it can leave for later.
Dump read_dump(const std::filesystem::path& path, const DumpHints& hints);

// The readers. `prefix` starts each id.
void read_msprobe_index(const std::filesystem::path& index, const std::string& prefix, const DumpHints& hints,
                        Dump& dump);
void read_native_index(const std::filesystem::path& index, const std::string& prefix, const DumpHints& hints,
                       Dump& dump);

}  // namespace opcheck
