#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/json.hpp"
#include "report/page.hpp"

namespace opcheck {

/// What a command found, in each format. Only those that are asked for are made.
struct Answer {
  int exit_status = 0;
  std::function<std::string(bool colour, bool everything)> text;
  std::function<OrderedJson()> json;  ///< An object, less the members that every document starts with
  std::function<Table()> table;       ///< For CSV; the first row is the heading
  std::function<Page()> page;
};

/// From an object with those four as member functions.
template <class View>
Answer answer_of(View view, int exit_status) {
  const auto kept = std::make_shared<const View>(std::move(view));
  return {exit_status, [kept](bool colour, bool everything) { return kept->text(colour, everything); },
          [kept] { return kept->json(); }, [kept] { return kept->table(); }, [kept] { return kept->page(); }};
}

}  // namespace opcheck
