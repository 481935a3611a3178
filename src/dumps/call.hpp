#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dumps/statistics.hpp"
#include "opcheck/report.hpp"
#include "ops/operator.hpp"

namespace opcheck {

/// A tensor of a dump, not yet read.
struct TensorSource {
  std::string file;
  std::function<Tensor()> load;                            ///< Its errors name the file
  std::shared_ptr<const Statistics> statistics = nullptr;  ///< What the index says of it, if anything
  bool saved = true;  ///< If not, there are only the statistics, and `load` declines
};

/// Why a call cannot be checked.
struct Obstacle {
  Verdict verdict;  ///< skip or error
  std::string message;
  bool nothing_to_check = false;  ///< For a skip: see NothingToCheck
  std::string remedy = {};        ///< See Unsupported
};

struct Trace;

/// One operator call, in opcheck's own names: a framework's spellings end at its reader.
struct Call {
  std::string id;
  std::string op_name;           ///< The operator's, or the dump's own word where there is no operator
  const Operator* op = nullptr;  ///< Null only beside an obstacle
  std::map<std::string, TensorSource> inputs;
  Attributes attributes;
  std::vector<TensorSource> outputs;  ///< As recorded
  bool from_module = false;  ///< The operator is inferred from a class name, and no attribute is recorded
  bool backward = false;     ///< `op` is the gradient of the operator that `op_name` names
  bool is_gap = false;     ///< It stands for calls that the dump has lost, so no choice of operators hides it
  bool is_custom = false;  ///< A compiled graph, or a kernel that does not come with the framework
  OutputForm output_form = OutputForm::open;
  std::vector<std::string> missing_outputs;  ///< Those that it was asked for, and did not return
  Origin origin;
  std::optional<Obstacle> obstacle;
  std::shared_ptr<const Trace> trace;  ///< Its place in the network, for questions about a whole run

  /// Whether its obstacle leaves work unchecked.
  [[nodiscard]] bool is_unchecked() const { return obstacle && !obstacle->nothing_to_check; }
  [[nodiscard]] bool has_unsaved_input() const;
  [[nodiscard]] bool has_saved_outputs() const;
};

/// What a gap has in place of an operator. No operator has this name.
constexpr const char* kGapName = "unread";

/// Stands for the calls in a part of a dump that cannot be read. It ends in `error`, with this message.
Call gap_in_dump(std::string id, std::string message);

/// Throws what `attempt` would turn into this obstacle.
[[noreturn]] void throw_obstacle(const Obstacle& obstacle);

/// Runs work on one call, and turns whatever that throws into an obstacle, so that the batch goes on.
std::optional<Obstacle> attempt(const std::function<void()>& work);

}  // namespace opcheck
