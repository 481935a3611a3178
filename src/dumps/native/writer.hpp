#pragma once

#include <filesystem>
#include <map>

#include "base/files.hpp"
#include "base/json.hpp"
#include "dumps/graph/graph.hpp"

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
  /// Writes a graph, unless it is there, and returns its id.
  std::string add_graph(const std::shared_ptr<const graph::Graph>& graph);

  void append(const OrderedJson& record);

  std::filesystem::path folder_;
  AppendedFile index_;
  RecordedDevice device_;  ///< As the records so far describe it
  std::map<std::shared_ptr<const graph::Graph>, std::string> graph_ids_;
};

}  // namespace opcheck::native
