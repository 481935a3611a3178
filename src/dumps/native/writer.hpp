#pragma once

#include <filesystem>

#include "base/files.hpp"
#include "base/json.hpp"
#include "dumps/call.hpp"

namespace opcheck::native {

/// Writes a dump into an empty folder. A tensor is on disk before any record that names it.
class Writer {
 public:
  explicit Writer(std::filesystem::path folder);

  /// Stores a tensor, unless an equal one is there, and returns the reference to it.
  OrderedJson store(const Tensor& tensor);

  /// Adds a call whose tensors are all saved, with the members of `more` in its record.
  void add(const Call& call, const OrderedJson& more = OrderedJson::object());

  /// Without this, the dump reads as cut short.
  void finish();

 private:
  void append(const OrderedJson& record);

  std::filesystem::path folder_;
  AppendedFile index_;
  RecordedDevice device_;  ///< As the records so far describe it
};

}  // namespace opcheck::native
