#pragma once

#include <optional>

#include "runner/result_json.hpp"

namespace opcheck {

template <class Value>
OrderedJson or_null(const std::optional<Value>& value) {
  return value ? OrderedJson(*value) : OrderedJson();
}

inline OrderedJson or_null(const std::optional<double>& number) {
  return number ? json_number(*number) : OrderedJson();
}

}  // namespace opcheck
