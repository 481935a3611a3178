#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "opcheck/report.hpp"

namespace opcheck {

constexpr std::array<Verdict, 5> kVerdicts = {Verdict::pass, Verdict::warn, Verdict::fail, Verdict::skip,
                                              Verdict::error};

struct TerminalStyle {
  bool colour = false;
  bool everything = false;  ///< Every result, not one screen
};

/// The page leaves out what it does not show, so that it loads quickly.
enum class JsonExtent : unsigned char { whole, page };

std::string terminal_report(const Report& report, const TerminalStyle& style);
std::string json_report(const Report& report, int exit_status, JsonExtent extent = JsonExtent::whole);
std::string html_report(const Report& report, int exit_status);
std::string csv_report(const Report& report);

/// Reads what json_report() wrote.
Report read_report(const std::filesystem::path& file);

/// The two files that msProbe's acc_check writes for one dump.json.
struct MsprobeTables {
  std::string folder;  ///< Empty unless the report has several steps, ranks or backends
  std::string result;
  std::string details;
};

/// The report's results must have their details.
std::vector<MsprobeTables> msprobe_tables(const Report& report);

}  // namespace opcheck
