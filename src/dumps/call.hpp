#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "opcheck/report.hpp"
#include "ops/operator.hpp"

namespace opcheck {

/// A tensor of a dump, not yet read.
struct TensorSource {
  std::string file;
  std::function<Tensor()> load;  ///< Its errors name the file
};

/// Why a call cannot be checked.
struct Obstacle {
  Verdict verdict;  ///< skip or error
  std::string message;
};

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
  Origin origin;
  std::optional<Obstacle> obstacle;
};

/// Runs work on one call, and turns whatever that throws into an obstacle, so that the batch goes on.
std::optional<Obstacle> attempt(const std::function<void()>& work);

}  // namespace opcheck
