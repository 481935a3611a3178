#include "report/json.hpp"

#include <fmt/core.h>

#include <utility>

namespace opcheck {

void JsonWriter::start(std::string_view key) {
  sink_(fmt::format("{}\n \"{}\": ", std::exchange(is_empty_, false) ? '{' : ',', key));
}

void JsonWriter::members(const OrderedJson& object) {
  const std::string text = json_text(object);
  sink_(std::exchange(is_empty_, false) ? "{" : ",");
  sink_(std::string_view(text).substr(1, text.rfind("\n}") - 1));
}

void JsonWriter::line(std::string_view key, const OrderedJson& value) {
  start(key);
  sink_(json_line(value));
}

void JsonWriter::list(std::string_view key, std::size_t count,
                      const std::function<OrderedJson(std::size_t)>& item) {
  start(key);
  sink_("[");
  for (std::size_t i = 0; i < count; ++i) {
    sink_(i == 0 ? "\n  " : ",\n  ");
    sink_(json_line(item(i)));
  }
  sink_("\n ]");
}

}  // namespace opcheck
