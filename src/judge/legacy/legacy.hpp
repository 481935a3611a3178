#pragma once

// The measures and pass rules of msProbe and msit, applied to opcheck's reference. See docs/migrating.md.

#include <optional>
#include <string>

#include "judge/judge.hpp"

namespace opcheck {

enum class LegacyStandard : unsigned char { msprobe, msit };

/// In the order of the enum.
const std::vector<std::string>& legacy_standard_names();

struct Ruling {
  Verdict verdict = Verdict::pass;
  std::string reason;
  int steps = 0;  ///< How many of msProbe's tests were applied, which are the columns that it fills
};

/// An output's measures against the exact result. It takes a pass of its own over the formula.
OutputDetails measure(const Output& expected, const Tensor& got, std::optional<DType> operand_dtype,
                      const JudgeContext& context);

/// Whether msProbe and msit give the dtype their looser limits, as they do to integers of up to 16 bits too.
inline bool has_loose_limits(DType dtype) { return format_of(dtype).bits <= 16; }

/// The relative error that msit allows an element.
double msit_tolerance(DType dtype);

/// `quantized`: integers rounded from floats, which may be off by 1.
Ruling msprobe_ruling(const OutputDetails& output, bool quantized);
Ruling msit_ruling(const OutputDetails& output);

/// api_precision_compare's rule: one device's errors against another's. `api` is msProbe's name for the call.
Ruling ratio_ruling(const OutputDetails& device, const OutputDetails& golden, std::string_view api);

/// Adds each output's details to a result that judge() has filled. With a standard, that gives the verdict.
void add_details(const Operator& op, const Arguments& arguments, const std::vector<Reading>& readings,
                 const std::vector<Candidate>& outputs, std::optional<LegacyStandard> standard,
                 const JudgeContext& context, Result& result);

}  // namespace opcheck
