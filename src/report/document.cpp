#include "report/document.hpp"

#include "opcheck/opcheck.hpp"

namespace opcheck {
namespace {

void write_json(const Document& document, const Sink& sink) {
  JsonWriter json(sink);
  if (!document.command.empty()) {
    json.members({{"schema", kJsonSchema},
                  {"opcheck", version()},
                  {"command", document.command},
                  {"exit_status", document.exit_status}});
  }
  document.json(json);
  json.close();
}

}  // namespace

void render(const Document& document, ReportFormat format, const Sink& sink) {
  switch (format) {
    case ReportFormat::json: write_json(document, sink); break;
    case ReportFormat::csv: document.csv(CsvWriter(sink)); break;
    case ReportFormat::html: write_page(document.page(), sink); break;
    case ReportFormat::junit: write_junit(document.junit(), sink); break;
    case ReportFormat::markdown: sink(document.markdown()); break;
  }
}

std::string rendered(const Document& document, ReportFormat format) {
  std::string text;
  render(document, format, [&](std::string_view piece) { text += piece; });
  return text;
}

}  // namespace opcheck
