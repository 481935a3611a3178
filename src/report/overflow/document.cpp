// The JSON and CSV of `opcheck overflow`.

#include "report/overflow/views.hpp"

#include <fmt/core.h>

#include "base/transformed.hpp"
#include "report/json.hpp"
#include "runner/result_json.hpp"

namespace opcheck::overflow {
namespace {

/// A call is named by the same members as in a check's result.
OrderedJson place_json(const Place& place, const OrderedJson& more) {
  Result result;
  result.id = place.id;
  result.origin = place.origin;
  OrderedJson whole = result_json(result);
  OrderedJson json;
  for (const char* key : {"id", "step", "rank", "module", "source"}) json[key] = whole[key];
  json.update(more);
  return json;
}

OrderedJson culprit_json(const std::optional<Culprit>& culprit) {
  if (!culprit) return {};
  return {{"id", culprit->call},
          {"tensor", culprit->tensor},
          {"parameter", or_null(culprit->parameter)},
          {"dtype", culprit->dtype},
          {"shape", culprit->shape},
          {"magnitude", or_null(culprit->magnitude)},
          {"twin", or_null(culprit->twin)},
          {"twin_magnitude", culprit->twin.empty() ? OrderedJson() : json_number(culprit->twin_magnitude)},
          {"element", or_null(culprit->element)},
          {"value", culprit->element ? json_number(culprit->value) : OrderedJson()}};
}

OrderedJson outbreak_json(const Outbreak& outbreak) {
  OrderedJson spread = OrderedJson::array();
  for (const Hop& hop : outbreak.spread)
    spread.push_back({{"id", hop.place.id}, {"holds", hop.holds}, {"news", or_null(hop.news)}});
  return place_json(outbreak.place, {{"what", outbreak.what},
                                     {"fault", to_string(outbreak.fault)},
                                     {"proven", outbreak.proven},
                                     {"reason", outbreak.reason},
                                     {"mask", or_null(outbreak.mask)},
                                     {"culprit", culprit_json(outbreak.culprit)},
                                     {"root", culprit_json(outbreak.root)},
                                     {"ranks", outbreak.ranks},
                                     {"steps", outbreak.steps},
                                     {"reaches_gradients", outbreak.reaches_gradients},
                                     {"reaches_weights", outbreak.reaches_weights},
                                     {"spread", spread}});
}

OrderedJson findings_json(const Findings& findings) {
  OrderedJson ignored = OrderedJson::array(), underflows = ignored;
  for (const Ignored& each : findings.ignored)
    ignored.push_back(place_json(each.place, {{"reason", each.reason}}));
  for (const Underflow& each : findings.underflows) {
    underflows.push_back(place_json(each.place, {{"tensor", each.tensor},
                                                 {"dtype", each.dtype},
                                                 {"gradient", each.gradient},
                                                 {"share", each.share},
                                                 {"proven", each.proven},
                                                 {"largest", or_null(each.largest)}}));
  }
  const Outbreak* origin = findings.origin();
  return {{"input", findings.input},
          {"origin", or_null(origin != nullptr ? origin->place.id : "")},
          {"summary",
           {{"calls", findings.calls},
            {"steps", findings.steps},
            {"ranks", findings.ranks},
            {"tensors_from_values", findings.from_values},
            {"tensors_from_statistics", findings.from_statistics}}},
          {"outbreaks", transformed(findings.outbreaks, outbreak_json)},
          {"ignored", ignored},
          {"underflows", underflows},
          {"loss_scale", or_null(findings.loss_scale)},
          {"unseen", findings.unseen},
          {"notes", findings.notes}};
}

Table findings_table(const Findings& findings) {
  Table table = {{"finding", "id", "module", "origin", "holds", "fault", "message"}};
  for (const Outbreak& each : findings.outbreaks) {
    table.push_back({each.fault == Fault::elsewhere ? "arrival" : "origin", each.place.id,
                     each.place.origin.module, "", each.what, std::string(to_string(each.fault)),
                     each.reason});
    for (const Hop& hop : each.spread)
      table.push_back(
          {"spread", hop.place.id, hop.place.origin.module, each.place.id, hop.holds, "", hop.news});
  }
  for (const Underflow& each : findings.underflows) {
    table.push_back({"underflow", each.place.id, each.place.origin.module, "",
                     fmt::format("{} is {:.0f}% zero", each.tensor, 100 * each.share), "range", ""});
  }
  for (const Ignored& each : findings.ignored)
    table.push_back({"ignored", each.place.id, each.place.origin.module, "", "", "", each.reason});
  for (const std::string& each : findings.unseen) table.push_back({"unseen", "", "", "", "", "", each});
  return table;
}

}  // namespace

Document overflow_document(const Findings& findings) {
  return {.command = "overflow",
          .exit_status = findings.exit_status(),
          .text = [&](const TerminalStyle& style) { return overflow_text(findings, style); },
          .json = [&](JsonWriter& json) { json.members(findings_json(findings)); },
          .csv = [&](const CsvWriter& csv) { csv.rows(findings_table(findings)); },
          .page = [&] { return overflow_page(findings); }};
}

}  // namespace opcheck::overflow
