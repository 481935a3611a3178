#pragma once

#include <array>
#include <string>

#include "opcheck/report.hpp"

namespace opcheck {

/// The version of every JSON document that opcheck writes.
constexpr int kJsonSchema = 1;

constexpr std::array<Verdict, 5> kVerdicts = {Verdict::pass, Verdict::warn, Verdict::fail, Verdict::skip,
                                              Verdict::error};

struct TerminalStyle {
  bool colour = false;
  bool everything = false;  ///< Every result, not one screen
};

std::string terminal_report(const Report& report, const TerminalStyle& style);
std::string json_report(const Report& report, int exit_status);
std::string csv_report(const Report& report);

}  // namespace opcheck
