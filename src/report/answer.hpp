#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/json.hpp"
#include "report/page.hpp"

namespace opcheck {

/// What a command found, in each format. Only those that are asked for are made.
struct Answer {
  using RowTaker = std::function<void(std::vector<std::string>)>;
  using Rows = std::function<void(const RowTaker&)>;

  /// An array that is made one item at a time, since one with an entry for each call is too large to hold.
  struct Listing {
    std::string key;
    std::size_t count = 0;
    std::function<OrderedJson(std::size_t)> item;
  };

  int exit_status = 0;
  std::function<std::string(bool colour, bool everything)> text;
  std::function<OrderedJson()> json;  ///< An object, less the members that every document starts with
  Rows rows;                          ///< For CSV; the first is the heading
  std::function<Page()> page;
  Listing listing = {};  ///< If it has `item`, the last member of the JSON
};

std::string answer_json(const Answer& answer, const char* command);
std::string answer_csv(const Answer& answer);

Answer::Rows each_row_of(std::function<Table()> table);

/// From an object with the member functions text, json, table and page.
template <class View>
Answer answer_of(View view, int exit_status) {
  const auto kept = std::make_shared<const View>(std::move(view));
  return {exit_status, [kept](bool colour, bool everything) { return kept->text(colour, everything); },
          [kept] { return kept->json(); }, each_row_of([kept] { return kept->table(); }),
          [kept] { return kept->page(); }};
}

}  // namespace opcheck
