#pragma once

// The judgement of one element.

#include <string>
#include <vector>

#include "judge/thresholds.hpp"
#include "ops/operator.hpp"
#include "reference/native_arithmetic.hpp"
#include "tensor/shape.hpp"

namespace opcheck {

enum class Standard : unsigned char { budget, tolerance, ulp };

/// In the order of the enum.
const std::vector<std::string>& standard_names();

/// A reference's value for one element.
struct Estimate {
  double value = 0;
  double rest = 0;   ///< The exact value is value + rest, as far as the arithmetic can tell
  double error = 0;  ///< What the error model allows there
};

/// How an Estimate's error counts.
struct ErrorFactors {
  double granted;    ///< This many times the error is granted to the output
  double uncertain;  ///< The estimate itself may be off by this many times the error
};

struct Element {
  enum class Status : unsigned char {
    within,
    unprovable,    ///< The exact value is NaN as expected, or no finite budget exists
    out_of_range,  ///< Right, but the finite exact value does not fit the dtype
    beyond,
    special,  ///< NaN or infinity where the exact result has none, or the reverse
  };

  Status status = Status::within;
  bool certain = true;  ///< A better estimate cannot change the status
  Index position = 0;   ///< Row-major, in the output
  double got = 0;
  double exact = 0;
  double miss = 0;  ///< got - exact; infinite if special, and 0 where there is nothing to measure
  double allowed = 0;
  double ulp = 0;               ///< The size of one, at the exact value
  double row_ulp = 0;           ///< The same at the typical magnitude of its row; only a violation has it
  bool by_alternative = false;  ///< It was judged by Output::also

  [[nodiscard]] bool violates() const { return status >= Status::beyond; }
  [[nodiscard]] double share() const;
};

/// What a standard asks of the elements of one output.
class Rule {
 public:
  Rule(Standard standard, const Thresholds& thresholds, DType dtype, const Output& expected);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Thresholds& thresholds() const { return thresholds_; }

  /// Whether the error model sets the limit, rather than only bounding the reference's own error.
  [[nodiscard]] bool uses_budget() const { return uses_budget_; }
  [[nodiscard]] bool exact() const { return limits_.exact; }

  /// For screening: an output within these is within the rule, whatever the estimate's own error.
  [[nodiscard]] Limits limits(ErrorFactors factors) const;

  [[nodiscard]] Element assess(const Estimate& estimate, ErrorFactors factors, long double got) const;

 private:
  [[nodiscard]] Element::Status status_beyond_range(const Element& element, double reach) const;

  Thresholds thresholds_;
  DType dtype_;
  bool uses_budget_;
  Limits limits_;
};

}  // namespace opcheck
