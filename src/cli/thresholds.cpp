#include "judge/thresholds.hpp"

#include <fmt/core.h>

#include "base/json.hpp"
#include "cli/output.hpp"
#include "report/document.hpp"

namespace opcheck::cli {
namespace {

Document thresholds_document(const Invocation& invocation) {
  const ThresholdTable thresholds(invocation.options.thresholds, invocation.options.threshold_overrides);
  OrderedJson members = {{"schema", ThresholdTable::kSchema},
                         {"dtypes", OrderedJson::object()},
                         {"operators", OrderedJson::object()}};
  Table table{{"threshold"}};
  for (const DType dtype : float_dtypes()) table[0].emplace_back(name(dtype));
  table[0].emplace_back("meaning");

  std::vector<std::string> scopes = thresholds.operators();
  scopes.insert(scopes.begin(), "");
  for (const std::string& op : scopes) {
    for (const ThresholdField& field : threshold_fields()) {
      std::vector<std::string> row{fmt::format("{}{}{}", op, op.empty() ? "" : ": ", field.name)};
      bool listed = false;
      for (const DType dtype : float_dtypes()) {
        const double value = thresholds.get(op, dtype).*field.member;
        row.push_back(fmt::format("{:g}", value));
        if (!op.empty() && value == thresholds.get("", dtype).*field.member) continue;
        (op.empty() ? members["dtypes"]
                    : members["operators"][op])[std::string(name(dtype))][std::string(field.name)] = value;
        listed = true;
      }
      row.emplace_back(field.meaning);
      if (listed) table.push_back(row);
    }
  }
  const std::string text =
      aligned(table) + "\nu is 2^-24, or 2^-53 for fp64. Integers and bool must be exact.\n";
  return fixed_document(text, members);
}

}  // namespace

Run thresholds_command(const Flags& flags, Invocation& invocation) {
  add_threshold_options(flags, invocation);
  return [&invocation] { return publish(invocation, [&] { return thresholds_document(invocation); }); };
}

}  // namespace opcheck::cli
