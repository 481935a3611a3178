#include "runner/selection.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace opcheck {
namespace {

/// A pattern without a folder matches the entry of that name in every step and rank.
bool matches(const std::string& pattern, const std::string& id) {
  const std::string name = id.substr(id.rfind('/') + 1);
  return pattern == id || pattern == name ||
         (pattern.find('*') != std::string::npos &&
          (fnmatch(pattern.c_str(), id.c_str(), 0) == 0 || fnmatch(pattern.c_str(), name.c_str(), 0) == 0));
}

[[noreturn]] void nothing_selected(const Dump& dump, const Options& options) {
  const std::string input = options.input.string();
  if (dump.calls.empty())
    reject("{}: the dump lists no calls. Check that the model ran while the capture was on", input);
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
  for (const std::string& list : options.ops) {
    for (const std::string& typed : split(list, ',')) {
      if (typed.empty()) continue;
      for (const Spelling* spelling : find_typed_name(typed)) {
        if (std::find(hints.operators.begin(), hints.operators.end(), spelling) == hints.operators.end())
          hints.operators.push_back(spelling);
      }
    }
  }
  for (const std::string& assignment : options.attributes) {
    const auto [name, value] = split_assignment(assignment, "--attr");
    hints.attributes[canonical_keyword(name)] = parse_attribute(value);
  }
  return hints;
}

std::vector<const Call*> select_calls(const Dump& dump, const DumpHints& hints, const Options& options) {
  for (const std::string& pattern : options.ids) {
    if (std::any_of(dump.calls.begin(), dump.calls.end(),
                    [&](const Call& call) { return matches(pattern, call.id); }))
      continue;
    std::vector<std::string> ids;
    for (const Call& call : dump.calls)
      ids.push_back(pattern.find('/') == std::string::npos ? call.id.substr(call.id.rfind('/') + 1)
                                                           : call.id);
    reject("{}: no call has the id '{}'.{}", options.input.string(), pattern, suggestion(pattern, ids));
  }
  std::vector<const Call*> selected;
  for (const Call& call : dump.calls) {
    const auto is_its_operator = [&](const Spelling* spelling) {
      return call.op != nullptr && spelling->op->name == call.op_name;
    };
    const auto is_its_id = [&](const std::string& pattern) { return matches(pattern, call.id); };
    if (!hints.operators.empty() &&
        std::none_of(hints.operators.begin(), hints.operators.end(), is_its_operator))
      continue;
    if (options.ids.empty() || std::any_of(options.ids.begin(), options.ids.end(), is_its_id))
      selected.push_back(&call);
  }
  if (selected.empty()) nothing_selected(dump, options);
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
  if (!options.backends.empty()) add("backend", result.backend);
  if (options.reference != defaults.reference) add("reference", options.reference);
  if (options.mpfr_bits != defaults.mpfr_bits) add("mpfr-bits", std::to_string(options.mpfr_bits));
  if (options.standard != defaults.standard) add("standard", options.standard);
  if (!options.thresholds.empty()) add("thresholds", options.thresholds.string());
  for (const std::string& assignment : options.threshold_overrides) add("set", assignment);
  return command;
}

}  // namespace opcheck
