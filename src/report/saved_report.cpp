// The reverse of json_report.cpp.

#include "base/errors.hpp"
#include "base/files.hpp"
#include "report/evidence_json.hpp"
#include "report/formats.hpp"
#include "runner/result_json.hpp"

namespace opcheck {
namespace {

std::string text_of(const Json& object, const std::string& key) {
  const Json& value = member(object, key);
  return value.is_null() ? "" : value.get<std::string>();
}

Result whole_result(const Json& json) {
  Result result = result_from_json(OrderedJson(json));
  result.evidence = evidence_from_json(member(json, "evidence"));
  result.rerun = text_of(json, "rerun");
  Origin& origin = result.origin;
  origin.module = text_of(json, "module");
  if (const Json& source = member(json, "source"); !source.is_null()) {
    origin.source = SourceLine{text_of(source, "file"), source.at("line").get<int>(),
                               text_of(source, "function"), text_of(source, "code")};
  }
  if (const Json& step = member(json, "step"); !step.is_null()) origin.step = step.get<int>();
  if (const Json& rank = member(json, "rank"); !rank.is_null()) origin.rank = rank.get<int>();
  return result;
}

Report report_of(const Json& document) {
  if (member(document, "schema") != kJsonSchema || !member(document, "results").is_array())
    reject("it is not the report of a check, in schema {}", kJsonSchema);
  Report report;
  report.input = text_of(document, "input");
  report.standard = text_of(document, "standard");
  report.reference = text_of(document, "reference");
  report.instruction_set = text_of(document, "instruction_set");
  report.dtype = text_of(document, "dtype");
  document.at("seed").get_to(report.seed);
  document.at("notes").get_to(report.notes);
  for (const Json& backend : document.at("backends"))
    report.backends.push_back({text_of(backend, "name"), text_of(backend, "version")});
  const Json& summary = document.at("summary");
  summary.at("calls").get_to(report.calls);
  summary.at("not_selected").get_to(report.not_selected);
  summary.at("resumed").get_to(report.resumed);
  summary.at("seconds").get_to(report.seconds);
  for (const Json& result : document.at("results")) report.results.push_back(whole_result(result));
  return report;
}

}  // namespace

Report read_report(const std::filesystem::path& file) {
  std::string cause;
  try {
    return report_of(parse_json(read_text(file)));
  } catch (const Error& error) {
    cause = error.what();
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    cause = fmt::format("it is not as opcheck writes it ({})", what.substr(what.find("] ") + 2));
  }
  reject("{}: {}. Write it with `opcheck --input DUMP --json FILE`", file.string(), cause);
}

}  // namespace opcheck
