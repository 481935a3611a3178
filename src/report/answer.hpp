#pragma once

#include <functional>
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

}  // namespace opcheck
