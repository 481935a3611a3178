#pragma once

#include <optional>

#include "report/sink.hpp"
#include "runner/result_json.hpp"

namespace opcheck {

/// Writes one JSON object, a member at a time.
class JsonWriter {
 public:
  explicit JsonWriter(Sink sink) : sink_(std::move(sink)) {}

  /// Each member of `object`, indented.
  void members(const OrderedJson& object);

  /// One member, on one line.
  void line(std::string_view key, const OrderedJson& value);

  /// An array with a line for each item, which suits grep and diff. Only one item is in memory at a time.
  void list(std::string_view key, std::size_t count, const std::function<OrderedJson(std::size_t)>& item);

  /// Ends the object, which must have a member.
  void close() const { sink_("\n}\n"); }

 private:
  void start(std::string_view key);

  Sink sink_;
  bool is_empty_ = true;
};

template <class Value>
OrderedJson or_null(const std::optional<Value>& value) {
  return value ? OrderedJson(*value) : OrderedJson();
}

inline OrderedJson or_null(const std::optional<double>& number) {
  return number ? json_number(*number) : OrderedJson();
}

}  // namespace opcheck
