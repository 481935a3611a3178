// The list of a dump's calls, and the view of one.

#include <fmt/core.h>

#include "base/text.hpp"
#include "report/json.hpp"
#include "report/show/views.hpp"
#include "report/text_layout.hpp"

namespace opcheck {
namespace {

std::string kind_text(const TracedTensor& tensor) {
  const auto& listed = tensor.source.statistics;
  return listed ? fmt::format("{}{}", name(listed->dtype), to_string(listed->shape)) : tensor.name;
}

std::string kinds_text(const std::vector<TracedTensor>& tensors) {
  constexpr std::size_t kMost = 3;
  std::vector<std::string> kinds;
  for (std::size_t i = 0; i < std::min(tensors.size(), kMost); ++i) kinds.push_back(kind_text(tensors[i]));
  if (tensors.size() > kMost) kinds.push_back(fmt::format("+{}", tensors.size() - kMost));
  return join(kinds, " ");
}

OrderedJson call_json(const Call& call, const std::function<OrderedJson(const TracedTensor&)>& tensor_json) {
  OrderedJson json = {{"id", call.id},
                      {"op", call.op_name},
                      {"direction", direction_of(call)},
                      {"module", call.origin.module},
                      {"source", source_text(call.origin)},
                      {"step", or_null(call.origin.step)},
                      {"rank", or_null(call.origin.rank)},
                      {"not_checked", call.obstacle ? OrderedJson(call.obstacle->message) : OrderedJson()}};
  for (const auto& [key, side] :
       {std::pair("inputs", &call.traced_inputs), std::pair("outputs", &call.traced_outputs)}) {
    json[key] = OrderedJson::array();
    for (const TracedTensor& tensor : *side) {
      OrderedJson item = {{"name", tensor.name}, {"saved", tensor.source.saved}};
      if (!tensor.parameter.empty()) item["parameter"] = tensor.parameter;
      if (!tensor.producer.empty()) item["producer"] = tensor.producer;
      item.update(tensor_json(tensor));
      json[key].push_back(std::move(item));
    }
  }
  json["unreadable"] = call.unreadable;
  return json;
}

OrderedJson kind_json(const TracedTensor& tensor) {
  const auto& listed = tensor.source.statistics;
  return listed ? OrderedJson{{"dtype", name(listed->dtype)}, {"shape", listed->shape}}
                : OrderedJson::object();
}

struct CallList {
  std::string input;
  std::vector<const Call*> calls;
  std::vector<std::string> notes;

  [[nodiscard]] static std::vector<std::string> row(const Call& call) {
    if (!call.is_traced) return {call.id, call.op_name, "", call.obstacle ? call.obstacle->message : "", ""};
    std::string outputs = kinds_text(call.traced_outputs);
    for (const TracedTensor& output : call.traced_outputs) {
      if (const Summary summary = listed_summary(output); !summary.is_finite()) {
        outputs += summary.has_nan ? " NaN" : " inf";
        break;
      }
    }
    return {call.id, call.op_name, kinds_text(call.traced_inputs), outputs, call.origin.module};
  }

  [[nodiscard]] Table rows(std::size_t most) const {
    Table table{{"call", "operator", "inputs", "outputs", "module"}};
    for (std::size_t i = 0; i < std::min(most, calls.size()); ++i) table.push_back(row(*calls[i]));
    return table;
  }

  [[nodiscard]] Table table() const { return rows(calls.size()); }

  [[nodiscard]] std::string text(const TerminalStyle& style) const {
    constexpr std::size_t kOneScreen = 30;
    Table shown = rows(style.everything ? calls.size() : kOneScreen);
    const std::size_t hidden = calls.size() + 1 - shown.size();
    for (std::vector<std::string>& cells : shown) {
      if (!style.everything) cells.pop_back();
    }
    std::string text = aligned(printable_cells(shown));
    if (hidden > 0)
      text += fmt::format("and {} more; -v lists them, and --op, --module, --step or --rank choose some\n",
                          hidden);
    for (const std::string& note : notes) text += fmt::format("Note: {}\n", printable(note));
    return text + fmt::format("\n{} calls. --id CALL shows one's tensors.\n", calls.size());
  }

  void json(JsonWriter& writer) const {
    writer.members({{"input", input}, {"notes", notes}});
    writer.list("calls", calls.size(), [&](std::size_t i) { return call_json(*calls[i], kind_json); });
  }

  [[nodiscard]] Page page() const {
    const Section section{.title = "", .paragraphs = notes, .table = table()};
    return {input, "opcheck show", fmt::format("{} calls", calls.size()), Verdict::skip, {section}};
  }
};

class CallView {
 public:
  explicit CallView(const Call& call) : call_(call), problems_(call.unreadable) {
    for (const auto* side : {&call.traced_inputs, &call.traced_outputs}) {
      for (const TracedTensor& tensor : *side) {
        Summary& summary = summaries_[&tensor] = listed_summary(tensor);
        if (const std::optional<Obstacle> obstacle = attempt([&] { summary = summarize(tensor); })) {
          problems_.push_back(fmt::format("{}: {}", tensor.name, obstacle->message));
          broken_ = broken_ || obstacle->verdict == Verdict::error;
        }
        rows_.push_back({tensor.name, fmt::format("{}{}", name(summary.dtype), to_string(summary.shape)),
                         figure_text(summary.min), figure_text(summary.max), figure_text(summary.mean),
                         figure_text(summary.norm), count_text(summary.zeros),
                         count_text(summary.nans, summary.has_nan),
                         count_text(summary.positive_infinities, summary.has_positive_infinity),
                         count_text(summary.negative_infinities, summary.has_negative_infinity),
                         tensor.parameter.empty() ? tensor.producer : tensor.parameter});
      }
    }
  }

  [[nodiscard]] bool is_broken() const { return broken_; }
  [[nodiscard]] const Table& table() const { return rows_; }

  [[nodiscard]] std::vector<std::string> facts() const {
    std::vector<std::string> lines;
    const auto add = [&](const char* label, const std::string& text) {
      if (!text.empty()) lines.push_back(fmt::format("{}: {}", label, text));
    };
    add("Operator", fmt::format("{} ({})", call_.op_name, call_.dump_name));
    add("Module", call_.origin.module);
    add("Source", source_text(call_.origin));
    add("Arguments", to_string(call_.obstacle ? call_.scalars : call_.attributes));
    add("Not checked", call_.obstacle ? call_.obstacle->message : "");
    for (const std::string& problem : problems_) add("Not read", problem);
    return lines;
  }

  [[nodiscard]] std::string text(const TerminalStyle& /*style*/) const {
    std::string text = printable(call_.id) + "\n";
    for (const std::string& line : facts()) text += fmt::format("  {}\n", printable(line));
    return text + "\n" + aligned(printable_cells(rows_)) +
           "\n--tensor NAME shows one's histogram and values.\n";
  }

  void json(JsonWriter& writer) const {
    OrderedJson json =
        call_json(call_, [&](const TracedTensor& tensor) { return summary_json(summaries_.at(&tensor)); });
    json["unreadable"] = problems_;
    writer.members({{"calls", OrderedJson::array({std::move(json)})}});
  }

  [[nodiscard]] Page page() const {
    return {call_.id,
            "opcheck show",
            call_.op_name,
            Verdict::skip,
            {{.title = "", .paragraphs = facts(), .table = rows_}}};
  }

 private:
  const Call& call_;
  std::vector<std::string> problems_;
  bool broken_ = false;
  std::map<const TracedTensor*, Summary> summaries_;
  Table rows_{{"tensor", "type", "min", "max", "mean", "norm", "zeros", "NaN", "+inf", "-inf", "from"}};
};

}  // namespace

Document calls_document(const std::string& input, std::vector<const Call*> calls,
                        std::vector<std::string> notes) {
  return document_of("show", CallList{input, std::move(calls), std::move(notes)}, 0);
}

Document call_document(const Call& call) {
  const CallView view(call);
  return document_of("show", view, view.is_broken() ? 3 : 0);
}

}  // namespace opcheck
