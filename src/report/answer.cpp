#include "report/answer.hpp"

#include <fmt/core.h>

#include "opcheck/opcheck.hpp"
#include "report/csv.hpp"
#include "report/formats.hpp"
#include "runner/result_json.hpp"

namespace opcheck {

std::string answer_json(const Answer& answer, const char* command) {
  OrderedJson document = {{"schema", kJsonSchema},
                          {"opcheck", version()},
                          {"command", command},
                          {"exit_status", answer.exit_status}};
  document.update(answer.json());
  std::string text = json_text(document);
  const Answer::Listing& listing = answer.listing;
  if (!listing.item) return text;
  text.erase(text.rfind("\n}"));
  text += fmt::format(",\n \"{}\": [", listing.key);
  for (std::size_t i = 0; i < listing.count; ++i) {
    text += i == 0 ? "\n  " : ",\n  ";
    text += json_line(listing.item(i));
  }
  text += "\n ]\n}\n";
  return text;
}

Answer::Rows each_row_of(std::function<Table()> table) {
  return [table = std::move(table)](const Answer::RowTaker& take) {
    for (std::vector<std::string>& row : table()) take(std::move(row));
  };
}

std::string answer_csv(const Answer& answer) {
  std::string text;
  Table one(1);
  answer.rows([&](std::vector<std::string> row) {
    one[0] = std::move(row);
    text += csv_table(one);
  });
  return text;
}

}  // namespace opcheck
