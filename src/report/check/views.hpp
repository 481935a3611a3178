#pragma once

// The report of a check in each format. `report`, `versus` and `merge` write it too, and `regress` extends
// it.

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "report/document.hpp"
#include "runner/check/packed_report.hpp"
#include "runner/check/run_record.hpp"

namespace opcheck {

/// A shard's JSON also holds its RunRecord, which `merge` needs.
Document check_document(PackedReport report, const ExitPolicy& policy = {},
                        const RunRecord* run_record = nullptr);

std::string terminal_report(const PackedReport& report, const TerminalStyle& style);
void write_check_csv(const PackedReport& report, const CsvWriter& csv);
JunitRun check_junit(const PackedReport& report, const ExitPolicy& policy);
Page check_page(const PackedReport& report, int exit_status);

/// The members that follow "schema" and "opcheck".
void write_check_json(const PackedReport& report, int exit_status, const RunRecord* run_record,
                      JsonWriter& json);

/// The part of that JSON which the page's script shows. The rest would only slow the page's loading.
void write_page_json(const PackedReport& report, JsonWriter& json);

/// The report's results must have their details. It must outlive the tables.
std::vector<MsprobeTables> msprobe_tables(const PackedReport& report);

/// The test case of one result, as a check without a baseline sees it.
JunitCase junit_case(const Result& result);

/// `report` gives the time and the properties.
JunitRun junit_run(std::size_t count, std::function<JunitCase(std::size_t)> cases, const RunInfo& report,
                   std::optional<double> work_checked);

/// The result's operator, marked if it is a backward pass.
std::string operator_of(const Result& result);

/// The module and the source line, as far as the dump records them.
std::string place_of(const Result& result);

/// The index, inputs and values of the worst element, which the result must have.
std::string worst_line(const Result& result);

/// The three plots of a result that has evidence, as HTML.
std::string evidence_figures(const Result& result);

/// These read a JSON report, or the folder or one journal of `opcheck run`.
PackedReport read_report(const std::filesystem::path& file);
RecordedReport read_recorded_report(const std::filesystem::path& file);

/// The lists in a RunRecord's selection, with their names in JSON.
constexpr auto kSelectionLists = std::to_array<std::pair<const char*, std::vector<std::string> Options::*>>(
    {{"op", &Options::ops},
     {"id", &Options::ids},
     {"include", &Options::includes},
     {"exclude", &Options::excludes},
     {"module", &Options::modules},
     {"step", &Options::steps},
     {"rank", &Options::ranks},
     {"operation_ids", &Options::operation_ids},
     {"operation_name", &Options::operation_names}});

}  // namespace opcheck
