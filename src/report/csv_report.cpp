#include <fmt/core.h>

#include "base/text.hpp"
#include "report/csv.hpp"
#include "report/formats.hpp"
#include "runner/result_json.hpp"
#include "tensor/shape.hpp"

namespace opcheck {
namespace {

std::vector<std::string> cells(const Result& r) {
  const auto metric = [&](auto Metrics::*member) {
    return r.metrics ? fmt::format("{}", *r.metrics.*member) : "";
  };
  const auto worst = [&](double WorstElement::*member) {
    return r.worst ? fmt::format("{}", *r.worst.*member) : "";
  };
  const std::optional<SourceLine>& source = r.origin.source;
  return {text_cell(r.id),
          text_cell(r.op),
          text_cell(r.backend),
          std::string(to_string(r.verdict)),
          text_cell(r.cause),
          text_cell(r.dtype),
          text_cell(r.dtype.empty() ? "" : to_string(r.shape)),
          metric(&Metrics::elements),
          metric(&Metrics::beyond),
          metric(&Metrics::max_ulp),
          metric(&Metrics::max_abs),
          metric(&Metrics::max_rel),
          metric(&Metrics::cosine),
          metric(&Metrics::budget_used),
          text_cell(r.worst ? to_string(r.worst->index) : ""),
          worst(&WorstElement::got),
          worst(&WorstElement::exact),
          worst(&WorstElement::allowed),
          text_cell(r.variant),
          text_cell(r.implementation),
          text_cell(r.origin.module),
          text_cell(source ? fmt::format("{}:{}", source->file, source->line) : ""),
          text_cell(r.message),
          std::string(direction_of(r)),
          r.generated_inputs ? "true" : "false",
          text_cell(r.repeats),
          fmt::format("{}", r.work),
          r.unchecked ? "true" : "false",
          text_cell(r.unchecked ? r.unchecked->remedy : "")};
}

}  // namespace

/// A spreadsheet would run text that starts like a formula; an apostrophe keeps it text.
std::string text_cell(std::string_view raw) {
  std::string text = printable(raw);
  const std::string_view start = trimmed(text).substr(0, 1);
  if (start.find_first_of("=+-@") != std::string::npos) text.insert(text.begin(), '\'');
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + "\"";
}

std::string csv_table(const Table& table) {
  std::string text;
  for (std::vector<std::string> row : table) {
    for (std::string& cell : row) {
      const bool number = parse_real(cell) && cell.find_first_not_of("0123456789+-.e") == std::string::npos;
      if (!number) cell = text_cell(cell);
    }
    text += join(row, ",") + "\r\n";
  }
  return text;
}

std::string csv_report(const Report& report) {
  std::string text =
      "id,op,backend,verdict,cause,dtype,shape,elements,beyond,max_ulp,max_abs,max_rel,cosine,budget_used,"
      "worst_index,got,exact,allowed,variant,implementation,module,source,message,direction,"
      "generated_inputs,repeats,work,unchecked,remedy\r\n";
  for (const Result& result : report.results) text += join(cells(result), ",") + "\r\n";
  return text;
}

}  // namespace opcheck
