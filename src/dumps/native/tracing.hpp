#pragma once

#include <span>
#include <unordered_map>

#include "base/json.hpp"
#include "dumps/call.hpp"
#include "dumps/native/record.hpp"

namespace opcheck::native {

/// Traces the calls of one index. Records come in the file's order.
class Tracer {
 public:
  Tracer(TensorReader read_tensor, bool with_producers)
      : read_tensor_(std::move(read_tensor)), with_producers_(with_producers) {}

  /// `calls` are those that the record stands for, with their final ids: one, or one for each item of its
  /// lists.
  void trace(const Json& record, std::span<Call> calls);

  /// The header's environment, or a record of changes to it. The next call gets them.
  void set(const Json& environment, const std::string& prefix = "");

 private:
  [[nodiscard]] TracedTensor described(const std::string& name, const Json& reference) const;

  TensorReader read_tensor_;
  bool with_producers_;
  std::map<std::string, std::string> settings_;
  std::unordered_map<std::string, std::vector<std::string>> ids_;  ///< Of the calls, by their record's id
};

}  // namespace opcheck::native
