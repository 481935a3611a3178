#pragma once

#include "analysis/environment.hpp"
#include "report/answer.hpp"

namespace opcheck {

/// `first` and `second` name the dumps. An Error if nothing could be compared.
Answer environment_answer(const EnvironmentComparison& comparison, const std::string& first,
                          const std::string& second);

}  // namespace opcheck
