#pragma once

// The references for one output, from the cheapest to the most precise.

#include <optional>
#include <string>

#include "devices/device.hpp"
#include "judge/rule.hpp"
#include "reference/evaluator.hpp"
#include "reference/instruction_set.hpp"

namespace opcheck {

enum class ReferenceMode : unsigned char { automatic, fp32, fp64, mpfr };

/// In the order of the enum.
const std::vector<std::string>& reference_names();

/// What the judgements of a run share, and the device of the call at hand.
struct JudgeContext {
  Standard standard;
  ReferenceMode reference;
  const InstructionSet& instruction_set;
  const Arithmetic& mpfr;
  ThreadPool& pool;
  Device device = {};
  bool is_sample = false;  ///< The outputs and their formulas are slices, so no cause is looked for
};

struct ReferenceTier {
  ReferenceTier(const Program& program, const Setting& setting, ThreadPool& pool, ErrorFactors error_factors)
      : computation(program, setting, pool), factors(error_factors) {}

  Computation computation;
  ErrorFactors factors;
};

class References {
 public:
  References(const Expr& formula, const Rule& rule, std::optional<DType> operand_dtype,
             const JudgeContext& context);

  Program program;
  std::optional<ReferenceTier>
      narrow;  ///< Screens in fp32, where that is enough; gives way if anything overflows
  std::optional<ReferenceTier> short_sums;  ///< Screens an fp32 product in fp32, a few terms at a time
  std::optional<ReferenceTier> integers;    ///< Exact, for integers that fp64 rounds
  std::optional<ReferenceTier> wide;        ///< Screens with a lower bound of the budget
  std::optional<ReferenceTier> careful;     ///< The full budget
  std::optional<ReferenceTier> precise;     ///< MPFR's values, to go with the budget of `careful`
  ReferenceMode mode;
  bool fp64_may_overflow = false;  ///< And MPFR is there to take over
};

/// Evaluates the references on one thread.
class ReferenceEvaluator {
 public:
  explicit ReferenceEvaluator(References& references) : references_(references) {}

  std::vector<Estimate> careful(const Box& box);
  std::vector<Estimate> precise(const Box& box);

  /// From the careful reference, and from MPFR if that leaves doubt, or on request if it finds a violation.
  Element assess(const Rule& rule, const Box& element, long double got, bool confirm);

 private:
  References& references_;
  std::optional<Evaluator> careful_;
  std::optional<Evaluator> precise_;
};

}  // namespace opcheck
