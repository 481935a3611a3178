#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "opcheck/opcheck.hpp"
#include "tensor/shape.hpp"

namespace opcheck::overflow {

/// What is to blame for an origin. docs/overflow.md gives the meaning of each.
enum class Fault : unsigned char { range, kernel, undefined, mask, input, elsewhere, unknown };

std::string_view to_string(Fault fault);

/// A call, and where it was made.
struct Place {
  std::string id;
  Origin origin;
};

/// An input of a call.
struct Culprit {
  std::string call;
  std::string tensor;
  std::string parameter;  ///< Its name in the model, if it is a weight
  std::string dtype;
  Shape shape;
  std::optional<double> magnitude;  ///< The largest among its finite elements
  std::string twin;                 ///< The same call on another rank or in an earlier step
  double twin_magnitude = 0;
  std::optional<Shape> element;
  double value = 0;  ///< Of that element
};

/// A call that passed the values on.
struct Hop {
  Place place;
  std::string holds;
  std::string news;  ///< What they reached here for the first time, if anything
};

/// Where NaN or infinity arose, and what became of it.
struct Outbreak {
  Place place;
  std::string what;  ///< Such as "output.0 (fp16 [2, 8]) has +inf"
  Fault fault = Fault::unknown;
  bool proven = false;
  std::string reason;
  std::string mask;  ///< The call that made the mask which is to blame, or first used it
  std::optional<Culprit> culprit;
  std::optional<Culprit> root;  ///< The input of an earlier call that made the culprit large
  std::vector<Hop> spread;
  std::vector<int> ranks;
  std::vector<int> steps;
  bool reaches_gradients = false;
  bool reaches_weights = false;
  bool meets_scaler = false;
};

struct Ignored {
  Place place;
  std::string reason;
};

struct Underflow {
  Place place;
  std::string tensor;
  std::string dtype;
  bool gradient = false;
  double share = 0;  ///< Of the elements that should not be zero; from statistics, a lower bound of all
  bool proven = false;
  std::optional<double> largest;  ///< Of the values that it should hold
};

/// The largest output of a call, as a share of its dtype's range. Not finite for what an outbreak reached.
struct Level {
  std::string id;
  double share = 0;
};

struct Findings {
  std::string input;
  std::vector<Outbreak> outbreaks;  ///< In causal order
  std::vector<Ignored> ignored;
  std::vector<Underflow> underflows;
  std::optional<double> loss_scale;  ///< One that would lift the gradients which underflow

  /// For each rank, the calls of the first outbreak's step, or else of the last step.
  std::vector<std::pair<std::string, std::vector<Level>>> levels;

  Index calls = 0;
  Index steps = 0;
  Index ranks = 0;
  Index from_values = 0;  ///< Tensors, as is the next
  Index from_statistics = 0;
  std::vector<std::string> unseen;  ///< Each tensor or call that shows nothing, and why
  bool damaged = false;             ///< A file is broken or cut short
  std::vector<std::string> notes;

  /// The first outbreak that began in the dump, or null.
  [[nodiscard]] const Outbreak* origin() const;
  [[nodiscard]] int exit_status() const;
};

/// An Error if the dump cannot be read, or shows no values.
Findings find_overflow(const Options& options);

}  // namespace opcheck::overflow
