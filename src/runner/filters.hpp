#pragma once

#include <functional>
#include <string>
#include <vector>

#include "dumps/dump.hpp"
#include "opcheck/opcheck.hpp"

namespace opcheck {

/// What one option asks of a call.
struct Filter {
  std::string option;
  std::function<bool(const Call&)> admits;
  bool by_place = false;  ///< It asks about the step or rank, which even a lost call has

  /// For an option that lists names: those that no call has matched so far, and the test of a name.
  std::vector<std::string> unmatched = {};
  std::function<bool(const std::string&, const Call&)> matches = {};
  bool has_admitted = false;
};

/// One for each option that selects calls.
std::vector<Filter> filters_from(const Options& options, const DumpHints& hints);

/// An id without its folders.
std::string entry_name(const std::string& id);

/// A pattern without a folder matches the entry of that name in every step and rank.
bool matches_id(const std::string& pattern, const std::string& id);

/// msit's id of an ATB operation: "2_0_1" for the folder .../2_Prefill_layer/0_Attention/1_LinearOperation.
std::string operation_id(const std::filesystem::path& folder);

}  // namespace opcheck
