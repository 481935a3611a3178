#pragma once

// The references for one output, from the cheapest to the last word.

#include <optional>
#include <string>

#include "judge/rule.hpp"
#include "reference/evaluator.hpp"
#include "reference/instruction_set.hpp"

namespace opcheck {

enum class ReferenceMode : unsigned char { automatic, fp32, fp64, mpfr };

/// In the order of the enum.
const std::vector<std::string>& reference_names();

/// What all the judgements of a run share.
struct Bench {
  Standard standard;
  ReferenceMode reference;
  const InstructionSet& instruction_set;
  const Arithmetic& mpfr;
  ThreadPool& pool;
};

struct Rung {
  Rung(const Program& program, const Setting& setting, ThreadPool& pool, Trust how_trusted)
      : computation(program, setting, pool), trust(how_trusted) {}

  Computation computation;
  Trust trust;
};

class Ladder {
 public:
  Ladder(const Expr& formula, const Rule& rule, std::optional<DType> operand_dtype, const Bench& bench);

  Program program;
  std::optional<Rung> narrow;   ///< Screens in fp32, where that is enough; gives way if anything overflows
  std::optional<Rung> wide;     ///< Screens with a lower bound of the budget
  std::optional<Rung> careful;  ///< The full budget
  std::optional<Rung> precise;  ///< MPFR's values, to go with the budget of `careful`
  ReferenceMode mode;
  bool fp64_may_overflow = false;  ///< And MPFR is there to take over
};

/// Climbs a ladder on one thread.
class Climber {
 public:
  explicit Climber(Ladder& ladder) : ladder_(ladder) {}

  std::vector<Estimate> careful(const Box& box);
  std::vector<Estimate> precise(const Box& box);

  /// From the careful rung, and from MPFR if that leaves doubt, or on request if it finds a violation.
  Element assess(const Rule& rule, const Box& element, long double got, bool confirm);

 private:
  Ladder& ladder_;
  std::optional<Evaluator> careful_;
  std::optional<Evaluator> precise_;
};

}  // namespace opcheck
