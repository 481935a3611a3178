#pragma once

#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "dumps/call.hpp"

namespace opcheck {

/// How the calls of a run are connected: which call made each tensor, and which module holds each call.
/// The calls must outlive it. Those that are not traced are left out.
class Dataflow {
 public:
  struct Output {
    const Call* call = nullptr;
    const TracedTensor* tensor = nullptr;  ///< Null if the call does not list it
  };

  Dataflow() = default;
  explicit Dataflow(const std::vector<const Call*>& calls);

  /// The output that the dump names as the source of an input, if it does.
  [[nodiscard]] Output recorded_producer(const TracedTensor& input) const;

  /// The recorded one, or else the latest earlier call with an output of the same size, minimum and maximum.
  /// Null if there is neither.
  [[nodiscard]] const Call* producer(const TracedTensor& input) const;

  /// The call of the module that directly holds `call`, or null.
  [[nodiscard]] const Call* module_of(const Call& call) const { return find(call.parent); }

  /// Adds the calls of all the modules around `call`.
  void add_modules_around(const Call& call, std::unordered_set<const Call*>& modules) const;

  [[nodiscard]] bool holds_calls(const Call& call) const { return holders_.contains(&call); }

  /// For one of msProbe's backward entries, which do not list what was saved, the forward call. Else null.
  [[nodiscard]] const Call* forward_call(const Call& call) const;

 private:
  [[nodiscard]] const Call* find(std::string_view id) const;

  std::unordered_map<std::string_view, const Call*> by_id_;
  std::unordered_map<const TracedTensor*, const Call*> inferred_producers_;
  std::unordered_set<const Call*> holders_;
};

}  // namespace opcheck
