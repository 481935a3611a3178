// The HTML page of a check. Its script, page.js, builds the findings and the table of results from JSON,
// since a browser cannot lay out all of a long report at once.

#include <fmt/core.h>
#include <libdeflate.h>

#include <memory>
#include <string_view>

#include "base/counted.hpp"
#include "base/text.hpp"
#include "opcheck/opcheck.hpp"
#include "report/check/device_summary.hpp"
#include "report/check/findings.hpp"
#include "report/check/unchecked_work.hpp"
#include "report/check/views.hpp"

namespace opcheck {
namespace {

constexpr std::string_view kFindingsMarkup =
    R"(<noscript>The findings and results need JavaScript. <code>opcheck report</code> also writes text and CSV.)"
    R"(</noscript><div id="findings"></div><button id="more" hidden>Show more findings</button>)";

// These two are made by cmake/embedded_files.cmake.
constexpr std::string_view kResultsMarkup =
#include "report/check/results.html.inc"
    ;
constexpr std::string_view kScript =
#include "report/check/page.js.inc"
    ;

std::string subtitle_of(const PackedReport& report, const DeviceSummary& devices) {
  return fmt::format("{}{}{} · standard {} · reference {} · opcheck {}", counted(report.calls, "call"),
                     report.dtype.empty() ? "" : " · replayed in " + report.dtype,
                     devices.profiles.empty() ? "" : " · device " + join(devices.profiles, " and "),
                     report.standard, report.reference, version());
}

std::vector<std::string> warnings_of(const PackedReport& report) {
  std::vector<std::string> warnings;
  if (const std::int64_t errors = report.count(Verdict::error))
    warnings.push_back(counted(errors, "result") + " ended in error: the table has the reasons.");
  if (const std::int64_t generated = report.generated()) {
    warnings.push_back(
        fmt::format("Inputs were generated from statistics for {}. They test the backend, and say nothing of "
                    "the device that made the dump.",
                    counted(generated, "result")));
  }
  if (report.sampled() > 0) warnings.push_back(sampling_note(report));
  warnings.insert(warnings.end(), report.notes.begin(), report.notes.end());
  return warnings;
}

std::pair<std::string, Verdict> check_headline(const PackedReport& report,
                                               const std::vector<FindingGroup>& findings, int exit_status) {
  if (!findings.empty())
    return {counted(std::ssize(findings), "finding"),
            report.count(Verdict::fail) > 0 ? Verdict::fail : Verdict::warn};
  if (report.count(Verdict::pass) == 0) return {"Nothing was checked", Verdict::warn};
  if (exit_status == 3) return {"No findings, but the check is incomplete", Verdict::warn};
  return {"No findings", Verdict::pass};
}

Table unchecked_table(const PackedReport& report) {
  Table table;
  for (const UncheckedGroup& group : unchecked_work(report)) {
    if (table.empty()) table.push_back({"Unchecked", "Calls", "Share", "Why", "Where", "What to do"});
    const Result largest = report.results[group.example];
    const std::string& concern = group.unchecked.concern;
    const std::string place = place_of(largest);
    table.push_back({operator_of(largest) + (report.backends.size() > 1 ? " on " + largest.backend : ""),
                     std::to_string(group.calls), percentage(group.share),
                     largest.message + (concern.empty() ? "" : ". It matters: " + concern),
                     place.empty() ? largest.id : place, group.unchecked.remedy});
  }
  return table;
}

std::string base64(std::string_view bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 3) {
    const std::string_view group = bytes.substr(at, 3);
    unsigned bits = 0;
    for (std::size_t i = 0; i < 3; ++i)
      bits = bits << 8U | (i < group.size() ? static_cast<unsigned char>(group[i]) : 0U);
    for (std::size_t i = 0; i < 4; ++i) text += i <= group.size() ? kDigits[bits >> (18 - 6 * i) & 63U] : '=';
  }
  return text;
}

/// A result's plots take about 24 KB as SVG, most of it the same few tags.
std::string deflated(std::string_view text) {
  constexpr int kLevel = 9;
  const std::unique_ptr<libdeflate_compressor, void (*)(libdeflate_compressor*)> compressor(
      libdeflate_alloc_compressor(kLevel), libdeflate_free_compressor);
  if (!compressor) throw std::bad_alloc();
  std::string bytes(libdeflate_zlib_compress_bound(compressor.get(), text.size()), '\0');
  bytes.resize(
      libdeflate_zlib_compress(compressor.get(), text.data(), text.size(), bytes.data(), bytes.size()));
  return bytes;
}

void write_scripts(const PackedReport& report, const std::vector<bool>& with_plots, const Sink& sink) {
  sink(R"(<script id="data" type="application/json">)");
  // Without a "<", no name can end the element that holds it.
  JsonWriter json([&](std::string_view piece) {
    for (std::size_t at = piece.find('<'); at != std::string_view::npos; at = piece.find('<')) {
      sink(piece.substr(0, at));
      sink("\\u003c");
      piece.remove_prefix(at + 1);
    }
    sink(piece);
  });
  write_page_json(report, json);
  json.close();
  sink("</script>\n");
  // The browser leaves these compressed until the script shows one.
  for (std::size_t i = 0; i < report.results.size(); ++i) {
    if (with_plots[i] && report.results[i].evidence)
      sink(fmt::format("<script id=\"plots{}\" type=\"application/zlib\">{}</script>\n", i,
                       base64(deflated(evidence_figures(report.results[i])))));
  }
  sink(fmt::format("<script>\n{}</script>\n", kScript));
}

}  // namespace

Page check_page(const PackedReport& report, int exit_status) {
  const std::vector<FindingGroup> findings = findings_of(report);
  const auto [headline, colour] = check_headline(report, findings, exit_status);
  const std::optional<double> checked = report.work_checked();
  const DeviceSummary devices(report);
  Section modes{devices.modes.empty() ? "" : "Passed by a mode of the device"};
  for (const ModeGroup& group : devices.modes) modes.paragraphs.push_back(group.sentence());
  return {
      report.input,
      subtitle_of(report, devices),
      headline,
      colour,
      {{.title = "", .markup = kFindingsMarkup},
       modes,
       {.title = checked ? "Work checked: " + percentage(*checked) : "", .table = unchecked_table(report)},
       {.title = "", .markup = kResultsMarkup}},
      warnings_of(report),
      [&report, with_plots = results_with_plots(report, findings)](const Sink& sink) {
        write_scripts(report, with_plots, sink);
      }};
}

}  // namespace opcheck
