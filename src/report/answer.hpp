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

  /// An array that is made one item at a time.
  struct Listing {
    std::string key;
    std::size_t count = 0;
    std::function<OrderedJson(std::size_t)> item;
  };

  int exit_status = 0;
  std::function<std::string(bool colour, bool everything)> text;
  std::function<OrderedJson()> json;  ///< An object, less the members that every document starts with
  std::function<Table()> table;       ///< For CSV; the first row is the heading
  std::function<Page()> page;

  // What has an entry for each call of a dump is never held as a whole.
  Listing listing = {};                            ///< If it has `item`, the last member of the JSON
  std::function<void(const RowTaker&)> rows = {};  ///< If set, in place of `table`
};

std::string answer_json(const Answer& answer, const char* command);
std::string answer_csv(const Answer& answer);

/// From an object with those four as member functions.
template <class View>
Answer answer_of(View view, int exit_status) {
  const auto kept = std::make_shared<const View>(std::move(view));
  return {exit_status, [kept](bool colour, bool everything) { return kept->text(colour, everything); },
          [kept] { return kept->json(); }, [kept] { return kept->table(); }, [kept] { return kept->page(); }};
}

}  // namespace opcheck
