#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "dumps/call.hpp"
#include "dumps/file_dtypes.hpp"
#include "dumps/file_names.hpp"
#include "dumps/spellings.hpp"

namespace opcheck {

/// What the user says of a dump, for the things that it does not record.
struct DumpHints {
  std::vector<const Spelling*> operators;
  Attributes attributes;
  bool traces = false;    ///< Trace every call, and list ATB's graphs as calls too
  std::int64_t seed = 0;  ///< Any other gives a suite fresh values
  FileDtypes file_dtypes = {};
  bool one_of_two = false;  ///< A stated dtype may be meant for the other dump, so the caller checks its use
  std::string device_type = {};  ///< That of --device, such as "npu"
  FileNames file_names = {};
};

/// What is known of a dump beside its calls.
struct DumpSummary {
  std::size_t call_count = 0;
  std::vector<std::string> notes;
  bool statistics_only = false;
};

/// What the readers fill. They hand over each call as soon as it is whole, and keep little of it.
struct DumpSink : DumpSummary {
  /// Takes the calls in execution order. It may check them at once, so what it throws must not be caught.
  std::function<void(Call)> add;

  /// msProbe's latest gradients of parameters, which the next step's index needs. By step and rank, and then
  /// by module.
  std::map<std::pair<int, std::optional<int>>, std::map<std::string, Call>> parameter_gradients;
};

/// Reads the index of whichever kind of dump `path` is, and no tensor that it can leave for later.
DumpSummary read_calls(const std::filesystem::path& path, const DumpHints& hints,
                       const std::function<void(Call)>& add);

/// All the calls at once, for questions about a whole run. A check uses StreamedDump instead.
struct Dump : DumpSummary {
  memory::List<Call> calls;  ///< In execution order
};

Dump read_dump(const std::filesystem::path& path, const DumpHints& hints);

// The readers. `prefix` starts each id.
void read_msprobe_index(const std::filesystem::path& index, const std::string& prefix, const DumpHints& hints,
                        DumpSink& dump);
void read_native_index(const std::filesystem::path& index, const std::string& prefix, const DumpHints& hints,
                       DumpSink& dump);

}  // namespace opcheck
