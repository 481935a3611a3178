#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "report/csv.hpp"
#include "report/json.hpp"
#include "report/junit.hpp"
#include "report/page.hpp"

namespace opcheck {

struct TerminalStyle {
  bool colour = false;
  bool everything = false;  ///< Every result, not one screen
};

/// The two files that msProbe's acc_check writes for one dump.json.
struct MsprobeTables {
  std::string folder;  ///< Empty unless the report has several steps, ranks or backends
  std::function<void(const Sink&)> result;
  std::function<void(const Sink&)> details;
};

/// What a command found, as a function for each format that the command offers. A function is called only if
/// its format is asked for. The results that a document was made from by reference must outlive it.
struct Document {
  std::string command = {};  ///< If set, the JSON starts with the schema, version, command and exit status
  int exit_status = 0;
  std::string error = {};  ///< If set, the command ends with this message once everything is written
  std::function<std::string(const TerminalStyle&)> text;
  std::function<void(JsonWriter&)> json;
  std::function<void(const CsvWriter&)> csv = {};
  std::function<Page()> page = {};
  std::function<JunitRun()> junit = {};
  std::function<std::string()> markdown = {};
  std::function<std::vector<MsprobeTables>()> msprobe_tables = {};
};

enum class ReportFormat : unsigned char { json, csv, html, junit, markdown };

/// Writes the document in a format that it offers.
void render(const Document& document, ReportFormat format, const Sink& sink);

/// The same, as one string.
std::string rendered(const Document& document, ReportFormat format);

/// From an object with the member functions text, json, table and page.
template <class View>
Document document_of(const char* command, View view, int exit_status) {
  const auto kept = std::make_shared<const View>(std::move(view));
  return {.command = command,
          .exit_status = exit_status,
          .text = [kept](const TerminalStyle& style) { return kept->text(style); },
          .json = [kept](JsonWriter& json) { kept->json(json); },
          .csv = [kept](const CsvWriter& csv) { csv.rows(kept->table()); },
          .page = [kept] { return kept->page(); }};
}

}  // namespace opcheck
