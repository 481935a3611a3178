#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "analysis/summary.hpp"
#include "dumps/call.hpp"

namespace opcheck {

/// How the calls of a run are connected: which call made each tensor, and which module holds each call.
/// The calls must outlive it. Those that are not traced are left out.
class Dataflow {
 public:
  /// An input or an output of a call.
  struct Port {
    const Call* call = nullptr;
    const TracedTensor* tensor = nullptr;  ///< Null if the call does not list it
  };

  /// Equal for tensors that are likely to be one and the same. Nothing for one that should match no other.
  using Fingerprint = std::function<std::optional<std::uint64_t>(const TracedTensor&)>;

  Dataflow() = default;
  explicit Dataflow(const std::vector<const Call*>& calls);

  /// Few dumps record the producer of every tensor. This links each to the earlier ones of its process that
  /// have its fingerprint. An analysis gives the best one that it knows.
  void match_tensors(const Fingerprint& fingerprint);

  /// The output that the dump names as the source of an input, if it does.
  [[nodiscard]] Port recorded_producer(const TracedTensor& input) const;

  /// The latest earlier input or output that matches a tensor, if any.
  [[nodiscard]] Port matching_tensor(const TracedTensor& tensor) const { return matches_of(tensor).any; }

  /// The same among outputs. For the output of a module, it is usually that of a call inside.
  [[nodiscard]] Port matching_output(const TracedTensor& tensor) const { return matches_of(tensor).output; }

  /// The recorded producer, or else the matching output.
  [[nodiscard]] Port producer(const TracedTensor& input) const;

  /// The call of the module that directly holds `call`, or null.
  [[nodiscard]] const Call* module_of(const Call& call) const { return find(call.parent); }

  /// Adds the calls of all the modules around `call`.
  void add_modules_around(const Call& call, std::unordered_set<const Call*>& modules) const;

  [[nodiscard]] bool holds_calls(const Call& call) const { return holders_.contains(&call); }

  /// For one of msProbe's backward entries, which do not list what was saved, the forward call. Else null.
  [[nodiscard]] const Call* forward_call(const Call& call) const;

 private:
  struct Matches {
    Port any, output;
  };

  [[nodiscard]] Matches matches_of(const TracedTensor& tensor) const;
  [[nodiscard]] const Call* find(std::string_view id) const;

  std::vector<const Call*> calls_;
  std::unordered_map<std::string_view, const Call*> by_id_;
  std::unordered_map<const TracedTensor*, Matches> matches_;
  std::unordered_set<const Call*> holders_;
};

/// Of the size, the ends of the range, and which of NaN and the infinities occur. A view or a reshape keeps
/// it.
std::uint64_t fingerprint_of(const Summary& summary);

/// The same by the index alone. Nothing for a constant tensor, which too many others resemble.
std::optional<std::uint64_t> listed_fingerprint(const TracedTensor& tensor);

}  // namespace opcheck
