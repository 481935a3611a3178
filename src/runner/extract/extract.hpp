#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "opcheck/opcheck.hpp"
#include "runner/check/check.hpp"

namespace opcheck {

/// What a reproducer still holds of an input that may be a weight.
struct RemainingWeight {
  std::string argument;
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> original_shape;
  std::int64_t bytes = 0;

  /// "fp32 [16, 768] of [50257, 768], 49.2 kB"
  [[nodiscard]] std::string extent() const;
};

struct Extracted {
  Result result;  ///< As a check of the folder gives it. Its rerun command is for use in the folder
  std::vector<std::int64_t> original_shape;
  std::vector<RemainingWeight> weights;
  std::string original_message;  ///< Empty unless the whole call had another cause
};

struct Extraction {
  PackedReport report;  ///< Of the whole dump
  std::vector<Extracted> written;
  std::vector<std::pair<std::string, std::string>> left_out;  ///< The id of a failing call, and the reason
};

/// Whether writing to `path` would change the dump that `input` names, or add to it.
bool lies_in_dump(const std::filesystem::path& path, const std::filesystem::path& input);

/// Checks a dump, and writes its failing calls to `folder`, which appears whole or, if none fails, not at
/// all.
Extraction extract(const Options& options, const std::filesystem::path& folder, bool warnings_too);

/// The same for calls that are in no dump. `check_all` passes each of them to its argument.
Extraction extract(const Options& options, const std::filesystem::path& folder, bool warnings_too,
                   const std::function<PackedReport(const ResultVisitor&)>& check_all);

}  // namespace opcheck
