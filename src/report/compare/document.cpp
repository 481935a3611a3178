// A comparison as JSON and CSV.

#include <fmt/core.h>

#include <cmath>

#include "report/check/loss_effects.hpp"
#include "report/compare/views.hpp"
#include "report/json.hpp"

namespace opcheck::compare {
namespace {

OrderedJson loss_json(const LossAccount& account) {
  OrderedJson explained = OrderedJson::array();
  for (const LossAccount::Share& share : account.shares) {
    explained.push_back({{"op", share.op},
                         {"calls", share.calls},
                         {"loss_effect", share.effect},
                         {"override", override_line(share.op)}});
  }
  return {{"id", account.loss->device->id},
          {"device", account.device},
          {"golden", account.golden},
          {"explained", explained},
          {"unexplained", account.unexplained()}};
}

using Members = std::vector<std::pair<const char*, double>>;

std::string_view basis_of(const Difference& difference) {
  constexpr std::array kNames = {"none", "checksums", "statistics", "values"};
  return kNames.at(static_cast<std::size_t>(difference.basis));
}

Members members_of(const Figures& f) {
  return {{"min", f.min}, {"max", f.max}, {"mean", f.mean}, {"norm", f.norm}};
}

Members members_of(const ValueMetrics& m) {
  return {{"cosine", m.cosine},
          {"max_abs", m.max_abs},
          {"max_rel", m.max_rel},
          {"relative_l2", m.relative_l2},
          {"within_1e3", m.within_1e3}};
}

OrderedJson side_json(const TracedTensor& tensor, const Figures& figures) {
  OrderedJson side = {{"name", tensor.name}, {"dtype", name(figures.dtype)}, {"shape", figures.shape}};
  for (const auto& [key, value] : members_of(figures))
    side[key] = std::isnan(value) ? OrderedJson() : json_number(value);
  return side;
}

OrderedJson tensors_json(const std::vector<TensorPair>& tensors) {
  OrderedJson list = OrderedJson::array();
  for (const auto& [ours, theirs, difference] : tensors) {
    OrderedJson& item = list.emplace_back();
    item["basis"] = basis_of(difference);
    item["identical"] = difference.identical;
    item["distance"] =
        difference.is_known() || difference.differs() ? json_number(difference.distance) : OrderedJson();
    if (difference.metrics) {
      for (const auto& [key, value] : members_of(*difference.metrics)) item[key] = json_number(value);
      item["special_mismatches"] = difference.metrics->special_mismatches;
    }
    if (difference.checksums_agree) item["checksums_agree"] = *difference.checksums_agree;
    if (difference.transposed) item["transposed"] = true;
    item["device"] = side_json(*ours, difference.device);
    item["golden"] = side_json(*theirs, difference.golden);
  }
  return list;
}

OrderedJson check_json(const SideCheck& check) {
  if (check.verdict == Verdict::skip && check.message.empty()) return nullptr;
  return {{"verdict", to_string(check.verdict)}, {"cause", or_null(check.cause)}, {"message", check.message}};
}

std::string evidence_of(const Pair& pair) {
  if (!pair.is_finding()) return "";
  return pair.proven ? "reference" : std::string(basis_of(pair.outputs.at(0).difference));
}

std::string wrong_side(const Pair& pair) {
  return !pair.proven ? "" : pair.golden_is_wrong ? "golden" : "device";
}

std::string cause_of(const Pair& pair) { return pair.proven ? pair.wrong_check().cause : ""; }

/// `briefly` leaves out the tensors of a pair that merely passes a difference on.
OrderedJson pair_json(const Pair& pair, bool briefly) {
  const Call& call = *pair.device;
  OrderedJson item = {
      {"id", call.id},
      {"golden_id", pair.golden->id},
      {"op", call.op_name},
      {"direction", direction_of(call)},
      {"module", or_null(call.origin.module)},
      {"step", or_null(call.origin.step)},
      {"rank", or_null(call.origin.rank)},
      {"role", to_string(pair.role)},
      {"distance", pair.is_comparable() ? json_number(pair.output_distance()) : OrderedJson()},
      {"message", or_null(full_message(pair))},
      {"device_check", pair.culprit == nullptr ? check_json(pair.device_check) : OrderedJson()},
      {"golden_check", check_json(pair.golden_check)}};
  if (call.origin.source) item["source"] = source_json(*call.origin.source);
  if (pair.gross != Gross::no) {
    constexpr std::array kNames = {"", "negligible", "near_ties", "isolated", "finding"};
    item["gross"] = kNames.at(static_cast<std::size_t>(pair.gross));
  }
  if (pair.split)
    item["split"] = {{"inherited", json_number(pair.split->inherited)},
                     {"created", json_number(pair.split->created)}};
  for (const ArgumentPair& argument : pair.arguments)
    item["arguments"].push_back(
        {{"name", argument.name}, {"device", argument.device}, {"golden", argument.golden}});
  if (briefly && pair.role <= Role::inherits) return item;
  item["inputs"] = tensors_json(pair.inputs);
  item["outputs"] = tensors_json(pair.outputs);
  return item;
}

/// Also the calls of the steps and ranks that the other dump lacks.
std::vector<const Call*> all_unpaired(const Run& run) {
  std::vector<const Call*> calls = run.unpaired;
  for (const Pass* pass : run.lone_passes) calls.insert(calls.end(), pass->calls.begin(), pass->calls.end());
  return calls;
}

OrderedJson generation_json(const Comparison& comparison) {
  if (comparison.tokens.empty()) return nullptr;
  const auto number = [](const Token* token) {
    return token != nullptr ? OrderedJson(token->number) : OrderedJson();
  };
  OrderedJson generation = {{"first_differing_logits", number(comparison.first_token_to_differ())},
                            {"first_differing_choice", number(comparison.first_token_to_part())}};
  for (const Token& token : comparison.tokens) {
    const Pair& logits = comparison.pairs[token.pair];
    generation["tokens"].push_back(
        {{"token", token.number},
         {"id", logits.device->id},
         {"distance", json_number(logits.output_distance())},
         {"same_choice", token.has_choices ? OrderedJson(!token.parting) : OrderedJson()}});
  }
  return generation;
}

OrderedJson json_view(const Comparison& comparison) {
  const auto id = [](const Pair* pair) {
    return pair != nullptr ? OrderedJson(pair->subject().id) : OrderedJson();
  };
  OrderedJson summary = {{"pairs", comparison.pairs.size()}};
  for (int i = 0; i <= static_cast<int>(Role::unpaired); ++i)
    summary[std::string(to_string(static_cast<Role>(i)))] = comparison.count(static_cast<Role>(i));
  summary["work_compared"] = comparison.coverage.compared();
  OrderedJson left_out = OrderedJson::array();
  for (const auto& [reason, first, calls, share] : comparison.coverage.omissions) {
    left_out.push_back({{"reason", to_string(reason)},
                        {"op", first->op_name},
                        {"direction", direction_of(*first)},
                        {"calls", calls},
                        {"share", share},
                        {"first", first->id}});
  }
  OrderedJson blamed = OrderedJson::array(), findings = blamed, unpaired;
  for (const Pair& pair : comparison.pairs) {
    if (!pair.is_finding() || comparison.outcome != Outcome::diverges) continue;
    if (pair.role == Role::creates) blamed.push_back(pair.subject().id);
    findings.push_back({{"id", pair.subject().id},
                        {"role", to_string(pair.role)},
                        {"evidence", evidence_of(pair)},
                        {"wrong_side", or_null(wrong_side(pair))},
                        {"cause", or_null(cause_of(pair))},
                        {"message", full_message(pair)},
                        {"rerun", or_null(pair.rerun)}});
  }
  for (const Run* run : {&comparison.device, &comparison.golden}) {
    OrderedJson& ids = unpaired[run == &comparison.device ? "device" : "golden"] = OrderedJson::array();
    for (const Call* call : all_unpaired(*run)) ids.push_back(call->id);
  }
  std::vector<std::string> notes = comparison.notes;
  if (!comparison.doubt.empty()) notes.push_back(comparison.doubt);
  return {{"input", comparison.device.path},
          {"golden", comparison.golden.path},
          {"outcome", to_string(comparison.outcome)},
          {"first_divergence", id(comparison.first_divergence())},
          {"first_difference", id(comparison.first_difference())},
          {"blamed", blamed},
          {"findings", findings},
          {"loss", comparison.loss ? loss_json(*comparison.loss) : OrderedJson()},
          {"environment", comparison.environment},
          {"generation", generation_json(comparison)},
          {"summary", summary},
          {"left_out", left_out},
          {"notes", notes},
          {"unpaired", unpaired}};
}

std::vector<std::string> tensor_cells(const TensorPair& tensors) {
  const Difference& difference = tensors.difference;
  const auto cell = [](double value) { return std::isnan(value) ? "" : fmt::format("{:.9g}", value); };
  std::vector<std::string> cells = {std::string(basis_of(difference)),
                                    difference.is_known() ? cell(difference.distance) : ""};
  for (const auto& [key, value] : members_of(difference.metrics.value_or(ValueMetrics())))
    cells.push_back(difference.metrics ? cell(value) : "");
  cells.push_back(difference.metrics ? std::to_string(difference.metrics->special_mismatches) : "");
  cells.emplace_back(!difference.checksums_agree ? "" : *difference.checksums_agree ? "true" : "false");
  for (const Figures* figures : {&difference.device, &difference.golden}) {
    cells.insert(cells.end(), {(figures == &difference.device ? tensors.device : tensors.golden)->name,
                               std::string(name(figures->dtype)), to_string(figures->shape)});
    for (const auto& [key, value] : members_of(*figures)) cells.push_back(cell(value));
  }
  return cells;
}

/// A row for each tensor, and one for each call that has none or is unpaired.
void write_csv(const Comparison& comparison, const CsvWriter& csv) {
  std::vector<std::string> heading = {"id",    "golden_id", "op",   "module", "role",    "wrong_side",
                                      "cause", "message",   "side", "basis",  "distance"};
  for (const auto& [key, value] : members_of(ValueMetrics())) heading.emplace_back(key);
  heading.insert(heading.end(), {"special_mismatches", "checksums_agree"});
  for (const char* side : {"device", "golden"}) {
    for (const char* key : {"name", "dtype", "shape", "min", "max", "mean", "norm"})
      heading.push_back(fmt::format("{}_{}", side, key));
  }
  const auto add = [&](std::vector<std::string> row) {
    row.resize(heading.size());
    csv.row(std::move(row));
  };
  add(heading);
  for (const Pair& pair : comparison.pairs) {
    const std::vector<std::string> call = {pair.device->id,
                                           pair.golden->id,
                                           pair.device->op_name,
                                           pair.device->origin.module,
                                           std::string(to_string(pair.role)),
                                           wrong_side(pair),
                                           cause_of(pair),
                                           full_message(pair)};
    if (pair.inputs.empty() && pair.outputs.empty()) add(call);
    for (const auto* side : {&pair.inputs, &pair.outputs}) {
      for (const TensorPair& tensors : *side) {
        std::vector<std::string> row = call;
        row.emplace_back(side == &pair.inputs ? "input" : "output");
        std::ranges::move(tensor_cells(tensors), std::back_inserter(row));
        add(std::move(row));
      }
    }
  }
  for (const Call* call : all_unpaired(comparison.device))
    add({call->id, "", call->op_name, call->origin.module});
  for (const Call* call : all_unpaired(comparison.golden))
    add({"", call->id, call->op_name, call->origin.module});
}

}  // namespace

Document document_of(const std::shared_ptr<const Comparison>& comparison) {
  constexpr std::size_t kMostInFull = 20000;
  const auto write_json = [comparison](JsonWriter& json) {
    const std::vector<Pair>& pairs = comparison->pairs;
    json.members(json_view(*comparison));
    json.list("pairs", pairs.size(),
              [&](std::size_t i) { return pair_json(pairs[i], pairs.size() > kMostInFull); });
  };
  return {.command = "compare",
          .exit_status = comparison->exit_status(),
          .text = [comparison](const TerminalStyle& style) { return terminal_view(*comparison, style); },
          .json = write_json,
          .csv = [comparison](const CsvWriter& csv) { write_csv(*comparison, csv); },
          .page = [comparison] { return page_view(*comparison); }};
}

}  // namespace opcheck::compare
