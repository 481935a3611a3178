#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "devices/device.hpp"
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

struct GraphCall;

/// A tensor as the dump lists it, whether or not opcheck has an operator for its call.
struct TracedTensor {
  std::string name;  ///< The dump's own, such as "input.0", "mat1" or "parameters.weight"
  TensorSource source;

  /// Counts of NaN, +∞ and -∞, where the index lists some. Its figures are then those of the finite elements.
  std::optional<std::array<Index, 3>> specials = {};
  std::string checksum = {};   ///< With the name of its kind; equal ones mean equal values
  std::string parameter = {};  ///< Its name in the model, if it is known to be a weight
  std::string producer = {};   ///< The id of the call that computed it, if that is recorded
  int producer_output = 0;     ///< The N of that call's "output.N"
};

/// One call in a run: first in opcheck's own names, for its check, and then as the dump lists it.
struct Call {
  enum class Kind : unsigned char {
    operation,
    module,     ///< It may hold other calls, which come before it
    collective  ///< Its outputs also depend on other ranks' inputs
  };

  std::string id;
  std::string op_name;           ///< The operator's, or the dump's own word where there is no operator
  const Operator* op = nullptr;  ///< Null only beside an obstacle
  std::map<std::string, TensorSource> inputs;
  Attributes attributes;
  std::vector<TensorSource> outputs;             ///< As recorded
  std::map<int, TensorSource> output_gradients;  ///< Of the loss, by the number of the output
  bool from_module = false;  ///< The operator is inferred from a class name, and no attribute is recorded
  bool backward = false;     ///< `op` is the gradient of the operator that `op_name` names
  bool is_gap = false;     ///< It stands for calls that the dump has lost, so no choice of operators hides it
  bool is_custom = false;  ///< A compiled graph, or a kernel that does not come with the framework
  OutputForm output_form = OutputForm::open;
  std::vector<std::string> missing_outputs;  ///< Those that it was asked for, and did not return
  std::shared_ptr<const GraphCall> graph;    ///< Owns `op`, if that is a graph of other operators
  Origin origin;
  std::optional<Obstacle> obstacle;
  std::shared_ptr<const RecordedDevice> device;  ///< Null if the dump says nothing of it

  /// Whether the members below are filled in. Readers do that for each call that they leave unchecked, and
  /// under DumpHints::traces for every call but a gap.
  bool is_traced = false;
  Kind kind = Kind::operation;
  std::string dump_name;  ///< The dump's word for it, with no counter: "Functional.gelu", or a module's class
  std::string parent;     ///< The id of the module's call that holds it, if that is recorded
  std::optional<int> token;
  std::vector<TracedTensor> traced_inputs;
  std::vector<TracedTensor> traced_outputs;
  Attributes scalars;                   ///< The other arguments, named as the traced tensors are
  std::vector<std::string> unreadable;  ///< Each tensor that is left out, and why

  /// The versions, switches and seeds that were set since the last call, named as "switches.threads" is.
  std::map<std::string, std::string> settings;

  /// Adds what `describe` gives to the traced inputs or outputs, or else the reason to `unreadable`.
  void trace(std::vector<TracedTensor>& side, const std::string& tensor_name,
             const std::function<TracedTensor()>& describe);

  /// Whether it is a kernel that opcheck's own capture recorded, such as "aten::add".
  [[nodiscard]] bool has_namespace() const { return dump_name.find("::") != std::string::npos; }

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
