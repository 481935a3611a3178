#include <fmt/core.h>

#include "base/text.hpp"
#include "report/check/views.hpp"
#include "report/csv.hpp"
#include "report/text_layout.hpp"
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
          text_cell(file_and_line(r.origin)),
          text_cell(r.message),
          std::string(direction_of(r)),
          r.generated_inputs ? "true" : "false",
          text_cell(r.repeats),
          fmt::format("{}", r.work),
          r.unchecked ? "true" : "false",
          text_cell(r.unchecked ? r.unchecked->remedy : ""),
          text_cell(r.device),
          text_cell(r.mode ? r.mode->name : ""),
          text_cell(r.stock),
          r.sampled ? fmt::format("{}", *r.sampled) : ""};
}

}  // namespace

void write_check_csv(const PackedReport& report, const CsvWriter& csv) {
  csv.row(split(
      "id,op,backend,verdict,cause,dtype,shape,elements,beyond,max_ulp,max_abs,max_rel,cosine,budget_used,"
      "worst_index,got,exact,allowed,variant,implementation,module,source,message,direction,"
      "generated_inputs,repeats,work,unchecked,remedy,device,mode,stock,sampled",
      ','));
  for (const Result& result : report.results) csv.escaped_row(cells(result));
}

}  // namespace opcheck
