#pragma once

// The dtypes and the number of outputs that a call must have.

#include "judge/verdict.hpp"
#include "ops/operator.hpp"

namespace opcheck {

/// What is wrong with the dtype of the output at `number`, if anything.
std::optional<Objection> dtype_objection(const Operator& op, const Arguments& arguments,
                                         const Output& expected, std::size_t number, OutputForm form);

/// Whether integer results may wrap round in this output's dtype, or bool stand for "not zero". They may not
/// in a dtype that is narrower than the call must give.
bool may_wrap(const Operator& op, const Arguments& arguments, std::size_t number, OutputForm form);

/// For a call that has fewer outputs than its operator gives. `missing` are those that its reader knows of.
std::optional<Objection> count_objection(const Operator& op, const Arguments& arguments,
                                         const Outputs& expected, OutputForm form,
                                         std::vector<std::string> missing);

std::string missing_outputs_text(const std::vector<std::string>& missing);

}  // namespace opcheck
