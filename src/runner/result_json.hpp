#pragma once

// A result as the JSON report and the journal hold it.

#include "base/json.hpp"
#include "opcheck/report.hpp"

namespace opcheck {

OrderedJson result_json(const Result& result);

/// The reverse, apart from the origin and the rerun command. An Error, with the cause alone, for other JSON.
Result result_from_json(const OrderedJson& json);

inline std::string_view direction_of(const Result& result) {
  return result.backward ? "backward" : "forward";
}

inline OrderedJson or_null(const std::string& text) {
  return text.empty() ? OrderedJson() : OrderedJson(text);
}

}  // namespace opcheck
