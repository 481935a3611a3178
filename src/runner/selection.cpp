#include "runner/selection.hpp"

#include <algorithm>
#include <set>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "runner/filters.hpp"

namespace opcheck {
namespace {

[[noreturn]] void nothing_selected(const Dump& dump, const std::vector<Filter>& filters,
                                   const Options& options) {
  const std::string input = options.input.string();
  if (dump.calls.empty())
    reject("{}: the dump lists no calls. Check that the model ran while the capture was on", input);
  for (const Filter& filter : filters) {
    if (filter.option != "--op" && std::none_of(dump.calls.begin(), dump.calls.end(), filter.admits)) {
      reject(
          "{}: {} leaves none of its {} calls. --json FILE without it lists each one's id, module, step and "
          "rank",
          input, filter.option, dump.calls.size());
    }
  }
  std::set<std::string> present;
  for (const Call& call : dump.calls) {
    if (call.op != nullptr) present.insert(call.op_name);
  }
  reject("{}: none of its {} calls is selected. The known operators in it are: {}", input, dump.calls.size(),
         present.empty() ? "none" : join({present.begin(), present.end()}, ", "));
}

}  // namespace

DumpHints hints_from(const Options& options) {
  DumpHints hints;
  hints.seed = options.seed;
  hints.file_dtypes = FileDtypes(options.file_dtypes);
  for (const std::string& typed : list_items(options.ops)) {
    for (const Spelling* spelling : find_typed_name(typed)) {
      if (std::find(hints.operators.begin(), hints.operators.end(), spelling) == hints.operators.end())
        hints.operators.push_back(spelling);
    }
  }
  for (const std::string& assignment : options.attributes) {
    const auto [name, value] = split_assignment(assignment, "--attr");
    hints.attributes[canonical_keyword(name)] = parse_attribute(value);
  }
  return hints;
}

std::vector<const Call*> select_calls(Dump& dump, const DumpHints& hints, const Options& options) {
  for (const std::string& pattern : options.ids) {
    if (std::any_of(dump.calls.begin(), dump.calls.end(),
                    [&](const Call& call) { return matches_id(pattern, call.id); }))
      continue;
    std::vector<std::string> ids;
    ids.reserve(dump.calls.size());
    for (const Call& call : dump.calls)
      ids.push_back(pattern.find('/') == std::string::npos ? entry_name(call.id) : call.id);
    reject("{}: no call has the id '{}'.{}", options.input.string(), pattern, suggestion(pattern, ids));
  }
  const std::vector<Filter> filters = filters_from(options, hints, dump);
  std::vector<const Call*> selected;
  for (const Call& call : dump.calls) {
    const auto admits = [&](const Filter& filter) {
      return (call.is_gap && !filter.by_place) || filter.admits(call);
    };
    if (std::all_of(filters.begin(), filters.end(), admits)) selected.push_back(&call);
  }
  if (selected.empty()) nothing_selected(dump, filters, options);
  return selected;
}

std::string rerun_command(const Options& options, const Result& result) {
  const Options defaults;
  std::string command = shell_word(options.program);
  const auto add = [&](std::string_view flag, const std::string& value) {
    command += fmt::format(" --{}{}{}", flag, value.starts_with('-') ? "=" : " ", shell_word(value));
  };
  add("input", options.input.string());
  add("id", result.id);
  for (const std::string& op : options.ops) add("op", op);
  for (const std::string& attribute : options.attributes) add("attr", attribute);
  for (const std::string& stated : options.file_dtypes) add("file-dtype", stated);
  if (!options.backends.empty()) add("backend", result.backend);
  if (options.python != defaults.python) add("python", options.python);
  if (options.timeout != defaults.timeout) add("timeout", fmt::format("{}", options.timeout));
  if (options.repeat != defaults.repeat) add("repeat", std::to_string(options.repeat));
  if (!options.dtype.empty()) add("dtype", options.dtype);
  if (options.seed != defaults.seed) add("seed", std::to_string(options.seed));
  if (options.reference != defaults.reference) add("reference", options.reference);
  if (options.mpfr_bits != defaults.mpfr_bits) add("mpfr-bits", std::to_string(options.mpfr_bits));
  if (options.standard != defaults.standard) add("standard", options.standard);
  if (!options.thresholds.empty()) add("thresholds", options.thresholds.string());
  for (const std::string& assignment : options.threshold_overrides) add("set", assignment);
  return command;
}

}  // namespace opcheck
