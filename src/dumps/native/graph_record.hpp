#pragma once

#include <functional>
#include <map>

#include "base/json.hpp"
#include "dumps/graph/graph.hpp"

namespace opcheck::native {

/// The graphs of one index, by their ids.
class GraphRecords {
 public:
  /// A fault in a record of `bytes` is kept for the calls of that graph. It throws only if there is no id to
  /// keep it under. `place` is that of the record, for messages.
  void add(const Json& record, std::size_t bytes, const std::string& place,
           const std::function<TensorSource(const Json&)>& read_tensor);

  /// Throws what was wrong with it.
  [[nodiscard]] std::shared_ptr<const graph::Graph> find(const std::string& id) const;

 private:
  struct Entry {
    std::shared_ptr<const graph::Graph> graph;
    std::optional<Obstacle> obstacle;
  };

  std::map<std::string, Entry> entries_;
};

}  // namespace opcheck::native
